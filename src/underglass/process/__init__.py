"""Launching, attaching, injection, following fork and exec, and the record channel."""
