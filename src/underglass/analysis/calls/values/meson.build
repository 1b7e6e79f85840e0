values_layouts = custom_target(
  input: 'layouts.py',
  output: 'values_layouts.h',
  command: build_step + ['header', 'underglass.analysis.calls.values.layouts', '@OUTPUT@'],
  kwargs: from_layouts,
)

values_show = declare_dependency(sources: [files('show.c', 'text.c'), values_layouts], include_directories: '.')
