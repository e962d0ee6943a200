"""Reads tables as people save them. docs/logs.md promises each guess; add none."""
