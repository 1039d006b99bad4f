"""The simulator's results as text, CSV files and figures, and the live queue's tables."""
