"""leaks: finds lost blocks in a program that runs at nearly its own speed."""
