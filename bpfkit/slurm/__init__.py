"""Slurm, as its commands show it to the controller. Nothing else calls them."""
