"""A digest as text for a terminal, and in the formats of other programs."""
