"""Runs: from a job and its hosts, through conditions, to a record and the files that came back."""
