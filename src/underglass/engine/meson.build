# An image with a tool's helpers, as a module that defines IMAGE:
#   linked = executable('x_image', 'helpers.c', kwargs: engine_image)
#   custom_target(input: linked, output: '_image.py', kwargs: from_image, install_dir: ...)

subdir('calls')

# What helpers.py needs, to build an image from a user's C.
for_helpers = installed + {'install_dir': python.get_install_dir() / 'underglass/engine'}

translate_layouts = custom_target(
  output: 'translate_layouts.h',
  kwargs: from_layouts + for_helpers + {'input': '../x86/translate/layouts.py', 'depfile': 'translate.d'},
)
engine_layouts = custom_target(output: 'engine_layouts.h', kwargs: from_layouts + for_helpers)
part_layouts = []
foreach name : ['access_layouts', 'area_layouts', 'wrapping_layouts']
  part_layouts += custom_target(output: name + '.h', kwargs: from_layouts + for_helpers + {'input': name + '.py'})
endforeach

if host_machine.cpu_family() == 'x86_64'
  engine_headers = declare_dependency(
    sources: [translate_layouts, engine_layouts, part_layouts],
    include_directories: ['.', 'runtime', '../symbols/unwind'],
    dependencies: runtime_headers,
  )
  engine_runtime = static_library(
    'engine_runtime',
    files(
      'runtime/accesses.c',
      'runtime/breaking.c',
      'runtime/calls.c',
      'runtime/channel.c',
      'runtime/code.c',
      'runtime/ending.c',
      'runtime/frames.c',
      'runtime/locking.c',
      'runtime/memory.c',
      'runtime/seccomp.c',
      'runtime/signals.c',
      'runtime/snippets.c',
      'runtime/stacks.c',
      'runtime/threads.c',
      'runtime/user_dispatch.c',
      'runtime/wrapping.c',
      'runtime/x86.S',
    ),
    snippet_library,
    include_directories: '../snippets',
    c_args: freestanding['c_args'] + ['-fno-strict-aliasing', '-mcx16'],
    dependencies: [engine_headers, system_call_effects],
    pic: false,
    kwargs: for_helpers,
  )
  engine_image = freestanding + {
    'c_args': freestanding['c_args'] + ['-fno-strict-aliasing'],
    'dependencies': [engine_headers],
    'link_whole': engine_runtime,
  }
  # These are installed, so they may name nothing in the source tree. helpers.py includes the installed header.
  lasting_options = []
  foreach option : engine_image['c_args']
    if not option.startswith('-include')
      lasting_options += option
    endif
  endforeach
  custom_target(
    output: 'image_options',
    command: [python, '-S', '-c', 'import sys; print(*sys.argv[1:])', lasting_options, image_link_args],
    capture: true,
    kwargs: for_helpers,
  )
  custom_target(
    input: executable('engine_image', kwargs: engine_image),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/engine',
    kwargs: from_image,
  )
endif
