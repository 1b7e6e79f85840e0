"""Records how much memory a process holds over time, and for which stacks."""
