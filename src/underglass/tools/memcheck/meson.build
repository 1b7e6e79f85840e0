memcheck_layouts = custom_target(
  input: 'layouts.py',
  output: 'memcheck_layouts.h',
  command: build_step + ['header', 'underglass.tools.memcheck.layouts', '@OUTPUT@'],
  depend_files: from_layouts['depend_files'] + files('../../analysis/definedness/layouts.py'),
)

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
