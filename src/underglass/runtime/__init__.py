"""Freestanding C for the target, and the layouts that it shares with Python."""
