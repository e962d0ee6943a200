"""Learning rounds over trajectories, the same for the learner, `disa train` and `disa replay`."""
