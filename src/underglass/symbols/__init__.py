"""Modules, functions, types, debug-file lookup, unwinding and demangling."""
