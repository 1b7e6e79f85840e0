"""The kernel's interfaces: ptrace, /proc, signals and system calls."""
