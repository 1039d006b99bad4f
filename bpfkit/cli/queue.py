"""`bpfkit queue`: share the hosts through a queue."""

import click


@click.group()
def queue() -> None:
    """Share the hosts through a queue that runs the simulator's policies."""
