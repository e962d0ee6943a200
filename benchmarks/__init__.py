"""Speed and memory beside peers, in one run on a real broker: `make bench`."""
