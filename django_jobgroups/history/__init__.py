"""The record of ended attempts, and the metrics that are summed from it."""
