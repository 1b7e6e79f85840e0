"""Parts that tools share."""
