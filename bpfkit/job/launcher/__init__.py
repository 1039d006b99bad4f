"""The process that starts one host's ranks, watches them and ends them."""
