heap_layouts = custom_target(output: 'heap_layouts.h', kwargs: from_layouts)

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
