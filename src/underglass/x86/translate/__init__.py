"""Turns a program's code into code that does the same from another place, with a tool's probes in it."""
