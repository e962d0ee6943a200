"""Runs a sorted log to its end, in process or through Kafka, and writes the results to a folder."""
