"""What checking tools share: stacks by number, a table of errors, and words for an address."""
