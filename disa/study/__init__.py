"""Simulated worlds, and ways to log and score policies in them."""
