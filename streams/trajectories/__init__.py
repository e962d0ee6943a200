"""Reads trajectories from wherever they are kept: a file, a replay, an export, or the topic."""
