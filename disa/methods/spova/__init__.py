"""The paper's method: Baum-Welch for θ, a SPOVA Q network, and fitted Q evaluation."""
