"""`disa learner`: a replay buffer of trajectories, and rounds on it."""
