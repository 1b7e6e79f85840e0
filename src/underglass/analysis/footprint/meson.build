footprint_layouts = custom_target(
  input: 'layouts.py',
  output: 'footprint_layouts.h',
  command: build_step + ['header', 'underglass.analysis.footprint.layouts', '@OUTPUT@'],
  depend_files: from_layouts['depend_files'] + files('../errors/layouts.py'),
)

# For an image that includes footprint.h.
footprint = declare_dependency(
  sources: [footprint_layouts, files('pages.c', 'samples.c')],
  include_directories: '.',
  dependencies: error_tracking,
)
