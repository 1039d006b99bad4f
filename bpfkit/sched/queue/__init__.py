"""The live queue: the scheduler core decides, and `experiment` carries it out on real hosts."""
