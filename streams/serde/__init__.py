"""Records to events."""
