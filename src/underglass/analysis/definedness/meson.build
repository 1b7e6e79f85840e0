definedness_layouts = custom_target(output: 'definedness_layouts.h', kwargs: from_layouts)

# For an image that includes propagate.h.
definedness = declare_dependency(sources: definedness_layouts, include_directories: '.')
