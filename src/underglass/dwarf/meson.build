python.extension_module(
  '_native',
  files(
    'native/abbreviations.c',
    'native/arena.c',
    'native/entries.c',
    'native/lines.c',
    'native/module.c',
    'native/names.c',
    'native/scopes.c',
    'native/table.c',
    'native/task.c',
    'native/unit.c',
  ),
  dependencies: threads,
  install: true,
  subdir: 'underglass/dwarf',
)
