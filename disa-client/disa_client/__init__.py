"""Links to the part of `streams` that the client needs. Import it as `streams.client`."""
