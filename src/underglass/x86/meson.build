python.extension_module('_scan', 'scan.c', install: true, subdir: 'underglass/x86')
