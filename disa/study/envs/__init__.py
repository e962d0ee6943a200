"""The study's environments. All of them follow `interface.Environment`."""
