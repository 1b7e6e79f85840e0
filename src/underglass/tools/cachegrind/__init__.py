"""Counts instructions, cache misses and mispredicted branches for each source line."""
