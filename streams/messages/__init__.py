"""What the topics hold."""
