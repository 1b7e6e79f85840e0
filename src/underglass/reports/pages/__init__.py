"""A digest as one HTML page that needs no network."""
