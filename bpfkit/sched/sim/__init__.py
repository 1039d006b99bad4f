"""The simulator: workloads, the clock, and what is measured."""
