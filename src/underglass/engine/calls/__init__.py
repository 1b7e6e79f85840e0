"""Tells tools what each system call reads and writes. `calls.h` has the interface."""
