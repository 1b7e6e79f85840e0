"""Watch and change native Linux programs, without their source."""
