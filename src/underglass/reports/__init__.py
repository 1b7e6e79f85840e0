"""Findings and profiles as data, the writers that show them, and the options that steer those."""
