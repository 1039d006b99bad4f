"""What `bpfkit predict` is asked, and how its answer is shown."""
