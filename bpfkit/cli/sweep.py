"""`sweep`: one run for each combination of values, then a table and figures."""

import click


@click.command()
def sweep() -> int:
    """Run a job at each value of some axes, and draw the figures."""
    raise click.ClickException("sweep is not available yet")
