"""Emulated hosts: several on this machine, in a user namespace, for as long as one command lasts."""
