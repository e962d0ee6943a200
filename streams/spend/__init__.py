"""What treatment costs beside the holdout: the sums, the guard and the controller. No I/O."""
