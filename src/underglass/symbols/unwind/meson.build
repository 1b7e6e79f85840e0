python.extension_module(
  '_native',
  files('entries.c', 'instructions.c', 'module.c', 'table.c'),
  install: true,
  subdir: 'underglass/symbols/unwind',
)
