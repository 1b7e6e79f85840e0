if host_machine.cpu_family() == 'x86_64'
  ledger_layouts = custom_target(
    output: 'ledger_layouts.h',
    kwargs: from_layouts,
  )
  ledger_sources = ['ending.c', 'hooks.c', 'switches.c', 'table.c', 'walks.c', ledger_layouts]
  custom_target(
    input: executable('ledger_image', ledger_sources, include_directories: '../heap', kwargs: interposed),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/analysis/ledger',
    kwargs: from_image,
  )
  python.extension_module(
    '_preload',
    ledger_sources,
    'preloaded.c',
    include_directories: '../heap',
    subdir: 'underglass/analysis/ledger',
    kwargs: preloaded,
  )
  python.extension_module(
    '_reader',
    ['reader.c', leaks_layouts, ledger_layouts],
    include_directories: '../leaks',
    dependencies: runtime_headers,
    install: true,
    subdir: 'underglass/analysis/ledger',
  )
endif
