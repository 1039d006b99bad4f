"""Failures and changing conditions as part of an experiment: what is to happen, and what it has cost."""
