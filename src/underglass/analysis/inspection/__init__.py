"""What a file defines and imports, and how a live process has bound its imports."""
