subdir('values')

if host_machine.cpu_family() == 'x86_64'
  calls_layouts = custom_target(output: 'calls_layouts.h', kwargs: from_layouts)
  calls_image = executable(
    'calls_image',
    ['hooks.c', 'hooks.S', calls_layouts, values_layouts],
    include_directories: ['values', '../../symbols/unwind'],
    kwargs: freestanding,
  )
  custom_target(
    input: calls_image,
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/analysis/calls',
    kwargs: from_image,
  )
  python.extension_module(
    '_reader',
    ['reader/frames.c', 'reader/lines.c', 'reader/merge.c', 'reader/module.c', 'reader/pairing.c', calls_layouts],
    c_args: '-D_GNU_SOURCE=1',
    dependencies: [runtime_headers, values_show],
    install: true,
    subdir: 'underglass/analysis/calls',
  )
endif
