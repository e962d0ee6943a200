"""What the engineer on call uses: metrics, probes, status, tail, the monitor and its page."""
