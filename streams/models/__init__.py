"""Models in files and on their topic, and which one is live."""
