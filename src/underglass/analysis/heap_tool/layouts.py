"""The messages of helpers.c. Each comes with the address of a HeapBlock."""

TELL_ALLOCATION, TELL_RELEASE = range(2)
