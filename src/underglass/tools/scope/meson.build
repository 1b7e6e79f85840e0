if host_machine.cpu_family() == 'x86_64'
  scope_layouts = custom_target(output: 'scope_layouts.h', kwargs: from_layouts)
  scope_sources = ['descriptors.c', 'libraries.c', 'observe.c', 'transfers.c', scope_layouts]
  foreach via, sources : {'patch': interposed_system_calls, 'got': 'wrappers.c'}
    custom_target(
      input: executable(f'scope_@via@_image', scope_sources, sources, kwargs: interposed),
      output: f'_@via@.py',
      install_dir: python.get_install_dir() / 'underglass/tools/scope',
      kwargs: from_image,
    )
  endforeach
  python.extension_module(
    '_native',
    ['native/descriptors.c', 'native/dispatch.c', 'native/exchanges.c', 'native/http1.c', 'native/lines.c'],
    ['native/module.c', 'native/taps.c', interposition_layouts, scope_layouts],
    dependencies: [runtime_headers, interposing],
    install: true,
    subdir: 'underglass/tools/scope',
  )
  python.extension_module(
    '_preload',
    scope_sources,
    'wrappers.c',
    subdir: 'underglass/tools/scope',
    kwargs: preloaded,
  )
endif
