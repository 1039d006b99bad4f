"""Results for people: of one run, of a sweep, and of a simulation."""
