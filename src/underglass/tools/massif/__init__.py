"""Massif, a profiler of the heap."""
