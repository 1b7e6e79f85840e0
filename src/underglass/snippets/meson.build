snippet_layouts = custom_target(output: 'snippet_layouts.h', kwargs: from_layouts)

# The engine's runtime has these too.
snippet_library = [files('library.c', 'table.c'), snippet_layouts]

if host_machine.cpu_family() == 'x86_64'
  snippet_options = freestanding + {'c_args': freestanding['c_args'] + ['-mcx16']}
  custom_target(
    input: executable('snippet_image', 'helpers.c', 'x86.S', snippet_library, kwargs: snippet_options),
    output: '_image.py',
    install_dir: python.get_install_dir() / 'underglass/snippets',
    kwargs: from_image,
  )
endif
