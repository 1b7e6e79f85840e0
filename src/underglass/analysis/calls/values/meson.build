values_layouts = custom_target(
  input: 'layouts.py',
  output: 'values_layouts.h',
  command: build_step + ['header', 'underglass.analysis.calls.values.layouts', '@OUTPUT@'],
  kwargs: from_layouts,
)

# For code that includes capture.h, and for code that also calls show.h.
values_capture = declare_dependency(sources: values_layouts, include_directories: '.')
values_show = declare_dependency(sources: files('show.c', 'text.c'), dependencies: values_capture)
