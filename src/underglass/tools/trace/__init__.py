"""The call tracer."""
