"""Points, trampolines and GOT hooks."""
