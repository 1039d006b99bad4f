"""A sweep as a folder for a reviewer: `export` writes it, and `replay` runs it again."""
