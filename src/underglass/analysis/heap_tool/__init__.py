"""A base class for tools that hear of heap blocks in Python."""
