"""Profiles calls: who calls what, how often, and at what inclusive cost."""
