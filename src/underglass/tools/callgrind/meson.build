callgrind_layouts = custom_target(output: 'callgrind_layouts.h', kwargs: from_layouts)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'callgrind_image',
      'helpers.c',
      callgrind_layouts,
      simulator,
      include_directories: simulator_headers,
      kwargs: engine_image,
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/callgrind',
    kwargs: from_image,
  )
endif
