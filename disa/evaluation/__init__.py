"""Off-policy evaluation: what a policy would have earned on a log, and the learner's gate."""
