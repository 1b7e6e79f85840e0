leaks_layouts = custom_target(output: 'leaks_layouts.h', kwargs: from_layouts)

# For an image that includes leaks.h. analysis/heap_tool is an example.
leak_checking = declare_dependency(
  sources: [leaks_layouts, files('events.c', 'scan.c')],
  include_directories: '.',
  dependencies: heap_tracking,
)
