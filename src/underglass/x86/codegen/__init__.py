"""The back end: from IR to x86-64 machine code."""
