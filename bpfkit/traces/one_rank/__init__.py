"""What one file shows: where its time goes, and its rank's program."""
