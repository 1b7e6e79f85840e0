errors_layouts = custom_target(output: 'errors_layouts.h', kwargs: from_layouts)

# For an image that includes errors.h:
#   executable('x_image', 'x.c', kwargs: engine_image + {'dependencies': [engine_headers, error_tracking]})
error_tracking = declare_dependency(
  sources: [errors_layouts, files('events.c', 'stacks.c', 'table.c', 'zones.c')],
  include_directories: '.',
)
