"""The state estimator: a hidden Markov model whose transition depends on an input."""
