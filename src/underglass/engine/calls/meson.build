# An image that adds `system_call_effects` to its dependencies can include calls.h.

call_layouts = custom_target(output: 'call_layouts.h', kwargs: from_layouts)

call_table = custom_target(
  input: 'generate.py',
  output: 'call_table.h',
  command: [python, '-S', '-B', '@INPUT@', '@OUTPUT@'],
  depend_files: files(
    '../../linux/syscall_arguments.py',
    '../../linux/syscall_commands.py',
    '../../linux/syscall_ioctls.py',
    '../../linux/syscall_queues.py',
    '../../linux/syscall_structures.py',
    '../../linux/syscalls.py',
    'compiler.py',
    'expressions.py',
    'layouts.py',
    'nodes.py',
    'spelling.py',
  ),
)

system_call_effects = declare_dependency(
  sources: [files('interpreter.c', 'rings.c'), call_layouts, call_table],
  include_directories: '.',
  dependencies: runtime_headers,
)
