"""The live blocks of a program that runs natively on its own allocator, and scans of them from outside."""
