"""SPOVA: served in NumPy, trained in torch."""
