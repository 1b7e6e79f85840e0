"""Finds invalid accesses, uses of undefined values, misuse of the heap, and leaks."""
