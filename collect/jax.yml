description: JAX's profiler; the script's loop must use bpfkit.steps()
hook: jax
files: ["rank*.jax.trace.json.gz", "rank*.jax.xplane.pb"]
