"""Fits policies, and chooses the data and vocabulary for a round."""
