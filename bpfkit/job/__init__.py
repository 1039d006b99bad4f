"""What runs inside a job. Python 3.8 and the standard library only; torch and jax are the job's own."""
