values_layouts = custom_target(output: 'values_layouts.h', kwargs: from_layouts)

values_show = declare_dependency(sources: [files('show.c', 'text.c'), values_layouts], include_directories: '.')
