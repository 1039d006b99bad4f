"""What runs inside a rank, beside the user's script."""
