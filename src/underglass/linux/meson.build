python.extension_module('_native', 'native.c', install: true, subdir: 'underglass/linux')
