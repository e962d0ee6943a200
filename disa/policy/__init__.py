"""Serving a policy, in NumPy alone."""
