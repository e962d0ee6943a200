"""The whole loop on one machine, with a simulated ad system."""
