if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'cachegrind_image',
      'helpers.c',
      simulator,
      include_directories: simulator_headers,
      kwargs: engine_image,
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/cachegrind',
    kwargs: from_image,
  )
endif
