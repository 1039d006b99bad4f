"""Sweeps: one run for each combination of values, journalled so that a sweep can be resumed and extended."""
