"""Recording calls with their typed arguments and results."""
