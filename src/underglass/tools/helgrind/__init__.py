"""Finds data races, deadlocks and the misuse of locks."""
