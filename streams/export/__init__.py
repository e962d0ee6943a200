"""Exports for trainers, and the way back for their weights. docs/exports.md is the manual."""
