"""`disa status`: the deployment's state, and what is wrong with it."""
