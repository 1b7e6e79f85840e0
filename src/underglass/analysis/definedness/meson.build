definedness_layouts = custom_target(
  input: 'layouts.py',
  output: 'definedness_layouts.h',
  command: build_step + ['header', 'underglass.analysis.definedness.layouts', '@OUTPUT@'],
  depend_files: files(
    '../../runtime/build.py',
    '../../layout.py',
    '../../x86/dataflow/register_file.py',
    '../../x86/dataflow/terms.py',
  ),
)

# For an image that includes propagate.h.
definedness = declare_dependency(sources: definedness_layouts, include_directories: '.')
