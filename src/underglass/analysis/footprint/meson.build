footprint_layouts = custom_target(output: 'footprint_layouts.h', kwargs: from_layouts)

# For an image that includes footprint.h.
footprint = declare_dependency(
  sources: [footprint_layouts, files('pages.c', 'samples.c')],
  include_directories: '.',
  dependencies: error_tracking,
)
