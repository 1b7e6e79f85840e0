memcheck_layouts = custom_target(output: 'memcheck_layouts.h', kwargs: from_layouts)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'memcheck_image',
      files(
        'blocks.c',
        'events.c',
        'fast.c',
        'mpi.c',
        'origins.c',
        'registers.c',
        'repeats.c',
        'reporting.c',
        'requests.c',
        'shadow.c',
        'sharing.c',
        'signals.c',
        'stack.c',
        'steps.c',
        'strings.c',
      ),
      memcheck_layouts,
      kwargs: engine_image + {'dependencies': [engine_headers, definedness, leak_checking]},
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/memcheck',
    kwargs: from_image,
  )
endif
