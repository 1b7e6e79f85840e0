memcheck_layouts = custom_target(
  input: 'layouts.py',
  output: 'memcheck_layouts.h',
  command: build_step + ['header', 'underglass.tools.memcheck.layouts', '@OUTPUT@'],
  kwargs: from_layouts,
)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'memcheck_image',
      files('blocks.c', 'events.c', 'shadow.c', 'stack.c', 'steps.c', 'strings.c'),
      memcheck_layouts,
      kwargs: engine_image + {'dependencies': [engine_headers, definedness, leak_checking]},
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/memcheck',
    kwargs: from_image,
  )
endif
