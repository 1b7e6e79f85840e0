"""Counts what each instruction costs: fetches, reads, writes, branches, and the misses of each."""
