"""From the syntax tree of a snippet to IR."""
