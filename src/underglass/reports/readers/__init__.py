"""Reads what tools have written: profiles, findings and traces. `formats.read` chooses by content."""
