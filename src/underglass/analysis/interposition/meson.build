# A tool builds its hooks twice:
#   linked = executable('x_image', 'hooks.c', kwargs: interposed)   and then from_image
#   python.extension_module('_preload', 'hooks.c', subdir: 'underglass/x', kwargs: preloaded)
# To hook system calls, it adds `interposed_system_calls` to the first.
# compiling.py has the same options for a user's hooks.

if host_machine.cpu_family() == 'x86_64'
  interposition_layouts = custom_target(
    output: 'interposition_layouts.h',
    install_dir: python.get_install_dir() / 'underglass/analysis/interposition',
    kwargs: from_layouts + installed,
  )
  interposing = declare_dependency(
    sources: interposition_layouts,
    include_directories: ['.', '../../symbols/unwind'],
    compile_args: '-fno-optimize-sibling-calls',
  )
  interposed = freestanding + {'dependencies': freestanding['dependencies'] + interposing}
  interposed_system_calls = files('system_calls.c', 'system_calls.S')
  preloaded = {
    'dependencies': freestanding['dependencies'] + [
      interposing,
      threads,
      dependency('dl'),
      declare_dependency(sources: files('preload.S', 'preload_exec.c', 'preload_lookup.c', 'preload_pool.c')),
    ],
    'c_args': ['-DUG_PRELOAD', '-fno-builtin', '-fno-lto', '-fno-sanitize=all', '-U_FORTIFY_SOURCE'],
    'link_args': '-Wl,-z,now',
    'install': true,
  }
  python.extension_module(
    '_reader',
    ['reader.c', interposition_layouts],
    dependencies: runtime_headers,
    install: true,
    subdir: 'underglass/analysis/interposition',
  )
endif
