# Recipes for the packages that follow.
#
# A header from the SharedStructs in the package's layouts.py:
#   header = custom_target(output: 'x_layouts.h', kwargs: from_layouts)
# A module that defines IMAGE, from freestanding C and assembly:
#   linked = executable('x_image', 'x.c', header, kwargs: freestanding)
#   custom_target(input: linked, output: '_image.py', kwargs: from_image,
#                 install_dir: python.get_install_dir() / 'underglass/x')

# -S keeps an installed copy of the package out of sight.
build_step = [python, '-S', '-B', files('build.py')]
from_layouts = {
  'input': 'layouts.py',
  'command': build_step + ['header', '@INPUT@', '@OUTPUT@', '@DEPFILE@'],
  'depfile': '@BASENAME@.d',
}
installed = {'install': true, 'install_tag': 'python-runtime'}
from_image = installed + {
  'command': build_step + ['image', '@INPUT@', '@OUTPUT@'],
  'depend_files': files('build.py', 'linked.py'),
}

runtime_layouts = custom_target(
  output: 'runtime_layouts.h',
  install_dir: python.get_install_dir() / 'underglass/runtime',
  kwargs: from_layouts + installed,
)
runtime_headers = declare_dependency(sources: runtime_layouts, include_directories: '.')

image_link_args = ['-nostdlib', '-static-pie', '-Wl,-e,0,--build-id=none,-z,norelro']
freestanding = {
  'dependencies': [runtime_headers, declare_dependency(sources: files('control.c', 'memory.c', 'x86.S'))],
  'c_args': [
    '-ffreestanding',
    '-fPIE',
    '-include' + meson.current_source_dir() / 'hidden.h',
    '-mgeneral-regs-only',
    '-fno-stack-protector',
    '-fcf-protection=none',
    '-fno-asynchronous-unwind-tables',
    '-fno-sanitize=all',
    '-fno-lto',
    '-U_FORTIFY_SOURCE',
  ],
  'link_args': image_link_args + ['-Wl,-T,' + meson.current_source_dir() / 'image.ld'],
  'link_depends': files('image.ld'),
}

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable('runtime_image', kwargs: freestanding),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/runtime',
    kwargs: from_image,
  )
endif
