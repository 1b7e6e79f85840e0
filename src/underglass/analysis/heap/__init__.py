"""Stands in for the program's allocator, and keeps a record of each block."""
