description: JAX's profiler; the script's loop must use bpfkit.steps()
hook: jax
