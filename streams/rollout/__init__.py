"""The operator's orders to a running deployment: the mode, the live model, and erasure."""
