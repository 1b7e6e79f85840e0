if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'massif_image',
      'helpers.c',
      kwargs: engine_image + {'dependencies': [engine_headers, heap_tracking, footprint]},
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/massif',
    kwargs: from_image,
  )
endif
