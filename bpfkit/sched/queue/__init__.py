"""The live queue: the scheduler core decides, and `runs` carries that out on real hosts."""
