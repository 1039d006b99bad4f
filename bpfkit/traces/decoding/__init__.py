"""A file's bytes, as events and as the names that profilers use."""
