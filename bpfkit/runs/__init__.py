"""One run of a job, from its start to its collected files, and the conditions that it runs under."""
