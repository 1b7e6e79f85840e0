leaks_layouts = custom_target(
  input: 'layouts.py',
  output: 'leaks_layouts.h',
  command: build_step + ['header', 'underglass.analysis.leaks.layouts', '@OUTPUT@'],
  depend_files: from_layouts['depend_files'] + files('../errors/layouts.py'),
)

# For an image that includes leaks.h. analysis/heap_tool is an example.
leak_checking = declare_dependency(
  sources: [leaks_layouts, files('events.c', 'scan.c')],
  include_directories: '.',
  dependencies: heap_tracking,
)
