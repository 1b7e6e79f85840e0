"""Finds the heap blocks that a program can no longer reach."""
