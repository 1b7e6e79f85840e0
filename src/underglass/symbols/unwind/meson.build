# For freestanding code that includes unwind.h.
unwind_headers = declare_dependency(include_directories: '.')

python.extension_module(
  '_native',
  files('entries.c', 'instructions.c', 'module.c', 'table.c'),
  install: true,
  subdir: 'underglass/symbols/unwind',
)
