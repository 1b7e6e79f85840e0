project(
  'underglass',
  'c',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=2'],
)

python = import('python').find_installation(pure: false)
threads = dependency('threads')

install_subdir('src/underglass', install_dir: python.get_install_dir())

# One line for each package that has C.
subdir('src/underglass/dwarf')
subdir('src/underglass/symbols/unwind')
subdir('src/underglass/reports/readers')
subdir('src/underglass/runtime')
subdir('src/underglass/analysis/calls')
subdir('src/underglass/analysis/definedness')
subdir('src/underglass/analysis/interposition')
subdir('src/underglass/linux')
subdir('src/underglass/x86')
subdir('src/underglass/snippets')
subdir('src/underglass/patch')
subdir('src/underglass/engine')
subdir('src/underglass/analysis/errors')
subdir('src/underglass/analysis/heap')
subdir('src/underglass/analysis/leaks')
subdir('src/underglass/analysis/ledger')
subdir('src/underglass/analysis/heap_tool')
subdir('src/underglass/analysis/caches')
subdir('src/underglass/tools/cachegrind')
subdir('src/underglass/tools/helgrind')
subdir('src/underglass/tools/memcheck')
subdir('src/underglass/analysis/footprint')
subdir('src/underglass/tools/massif')
subdir('src/underglass/tools/scope')
subdir('src/underglass/tools/callgrind')
