python.extension_module(
  '_native',
  files('native/body.c', 'native/module.c', 'native/sums.c'),
  install: true,
  subdir: 'underglass/reports/readers',
)
