"""The paper's method: Baum-Welch for θ, a SPOVA Q network, and fitted Q evaluation.

Where it departs from the paper:

- Gradients come from autograd, since Eq. 9 as printed is not the derivative of Eq. 8.
- Q is the norm less υ. The paper's correction of (1 − γ)υ is wrong on a terminal step.
- The reward's unit and υ come from the log, so no setting depends on the currency or on the sign.
- Rewards without a price are in money and would dominate the loss, so they are scaled down.
- Each δ is sampled by the square root of its count, since most of a log is the greedy δ.
- The last layer learns what all δ share faster than how they differ. Otherwise a few lucky
  purchases would decide a small log's policy.
"""
