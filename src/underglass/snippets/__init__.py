"""Python functions compiled to machine code that runs in the target; see docs/snippets.md."""
