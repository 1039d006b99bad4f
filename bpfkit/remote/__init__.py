"""Reaching hosts: OpenSSH connections for reads and bulk data, and ansible-runner for changes."""
