"""A job on one host, from the checks before it to its results. All of it runs as the login user."""
