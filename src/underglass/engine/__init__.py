"""Runs a whole program as translated code, with a tool's probes in it."""
