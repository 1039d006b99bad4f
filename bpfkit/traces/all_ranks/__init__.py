"""What the files of a job show together."""
