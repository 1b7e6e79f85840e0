helgrind_layouts = custom_target(output: 'helgrind_layouts.h', kwargs: from_layouts)

if host_machine.cpu_family() == 'x86_64'
  custom_target(
    input: executable(
      'helgrind_image',
      files(
        'atomics.c',
        'barriers.c',
        'calls.c',
        'cells.c',
        'contexts.c',
        'deadlocks.c',
        'eraser.c',
        'events.c',
        'lock_order.c',
        'locks.c',
        'pool.c',
        'races.c',
        'syncs.c',
        'threads.c',
      ),
      helgrind_layouts,
      kwargs: engine_image + {'dependencies': [engine_headers, heap_tracking]},
    ),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/tools/helgrind',
    kwargs: from_image,
  )
endif
