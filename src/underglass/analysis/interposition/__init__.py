"""Hooks in C that stand in for a program's functions, by preloading, through the GOT, or by patching."""
