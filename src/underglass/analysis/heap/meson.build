heap_layouts = custom_target(
  input: 'layouts.py',
  output: 'heap_layouts.h',
  command: build_step + ['header', 'underglass.analysis.heap.layouts', '@OUTPUT@'],
  depend_files: from_layouts['depend_files'] + files('../errors/layouts.py'),
)

# For an image that includes heap.h. errors/meson.build shows how.
heap_tracking = declare_dependency(
  sources: [
    heap_layouts,
    files(
      'custom.c',
      'defaults.c',
      'extents.c',
      'functions.c',
      'lookup.c',
      'quarantine.c',
      'slots.c',
      'threads.c',
    ),
  ],
  include_directories: '.',
  dependencies: error_tracking,
)
