heap_tool_layouts = custom_target(output: 'heap_tool_layouts.h', kwargs: from_layouts)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'heap_tool_image',
      'helpers.c',
      heap_tool_layouts,
      kwargs: engine_image + {'dependencies': [engine_headers, leak_checking]},
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/analysis/heap_tool',
    kwargs: from_image,
  )
endif
