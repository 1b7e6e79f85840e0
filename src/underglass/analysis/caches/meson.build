caches_layouts = custom_target(output: 'caches_layouts.h', kwargs: from_layouts)

# The sources that the image of a tool which simulates is linked from, beside its own.
simulator = [files('simulator.c'), caches_layouts]
simulator_headers = include_directories('.')
