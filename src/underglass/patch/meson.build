saving_layouts = custom_target(output: 'saving_layouts.h', kwargs: from_layouts)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable('saving_image', 'saving.c', 'x86.S', saving_layouts, kwargs: freestanding),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/patch',
    kwargs: from_image,
  )
endif
