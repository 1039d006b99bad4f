"""`bpfkit predict`."""

import click

from bpfkit.cli.output import json_option, print_json
from bpfkit.cli.report import comm_option, workers_option


@click.command()
@click.argument("paths", nargs=-1, metavar="[RUN]...")
@click.option(
    "--bandwidth",
    "bandwidth_bps",
    multiple=True,
    metavar="A,B",
    help="Each host's rate: 100mbit,10,unlimited.",
)
@click.option("--latency", "latency_ms", multiple=True, metavar="A,B", help="Added to a round trip: 0,20ms.")
@click.option("--gpu-clock", "gpu_clock_mhz", multiple=True, metavar="A,B", help="Core clocks in MHz.")
@click.option("--num-hosts", "hosts", multiple=True, metavar="A,B", help="Hosts; each rank keeps its batch.")
@comm_option
@workers_option
@json_option
def predict(
    paths: tuple[str, ...], comm: tuple[str, ...], workers: int | None, as_json: bool, **axes: tuple[str, ...]
) -> None:
    """Predict a step under other conditions, from a profiled run.

    \b
        bpfkit predict --bandwidth 1,10,unlimited --num-hosts 2,8
        bpfkit predict PROFILED_RUN OTHER_RUN

    RUN is by default the latest. Any folder, archive or file of traces will do for one. Further runs of the
    job under other conditions, profiled or not, narrow the ranges. What is not given stays as recorded.
    With nothing given, a range of bandwidths is predicted. No host is touched.
    """
    from bpfkit.report.prediction.report import predict_from

    given = {column: listed or None for column, listed in axes.items()}
    prediction = predict_from(paths or [None], given, comm=comm, workers=workers)
    if as_json:
        print_json(prediction.to_dict())
    else:
        click.echo(prediction.text())
