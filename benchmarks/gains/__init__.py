"""What the learners earn in simulated worlds: `python -m benchmarks.gains`."""
