"""What the user named, as the files to read."""
