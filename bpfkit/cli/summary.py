"""What is printed when a run starts and when it ends."""

import os
import shlex
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli import wording
from bpfkit.cli.output import note, print_json
from bpfkit.cli.terminal import print_commands
from bpfkit.errors import fold

if TYPE_CHECKING:
    from bpfkit.runs.run import Run
    from bpfkit.runs.start import Start

Json = dict[str, Any]


def shown_path(path: os.PathLike[str]) -> str:
    relative = os.path.relpath(path)
    return os.fspath(path) if relative.startswith("..") else relative


def print_rehearsal(start: "Start", *, as_json: bool) -> None:
    hosts = start.rehearse()
    if as_json:
        print_json({"run": None, "hosts": [{"host": name, **reply} for name, reply in hosts.items()]})
        return
    print_commands(hosts)
    note(f"Each rank would run: {shlex.join(start.job.command)}")


def print_start(run: "Run") -> None:
    note(f"started run {run.id}")
    for host in run.record["hosts"]:
        gpus = [gpu["index"] for gpu in host["gpus"]]
        ranks = f"rank{'s' * (len(host['ranks']) > 1)} {wording.span(host['ranks'])}"
        device = f"GPU{'s' * (len(gpus) > 1)} {wording.span(gpus)}" if gpus else "the CPU"
        where = f"in {host['image']['name']}" if host["image"] else "as plain processes"
        note(f"  {host['name']}: {ranks} on {device}, {where}, over {host['interface']} ({host['address']})")


def result_json(run: "Run") -> Json:
    return {"run": run.id, "path": str(run.path), **run.result, "conditions": run.record["conditions"]}


def print_failure(run: "Run") -> None:
    from bpfkit.common.record import describe_failure

    failure = run.result.get("failure")
    if failure:
        note(f"{click.style('error:', fg='red', bold=True)} {describe_failure(failure)}. Its last lines:")
        note("\n".join(f"  | {line}" for line in failure["tail"].splitlines() or ["(it printed nothing)"]))


def print_result(run: "Run") -> None:
    result = run.result
    ranks = sum(len(host.get("ranks", [])) for host in run.record["hosts"])
    gpus = f"{result['gpus_used']} GPUs" if result["gpus_used"] else "CPUs"
    way = " over ".join(filter(None, (result["backend"], result["transport"])))
    active, idle = result.get("gpu_active_ms"), result.get("gpu_idle_ms")
    lines = {
        "ranks": f"{ranks} on {gpus}" + (f" ({way})" if way else ""),
        "step time": _step_time(result),
        "throughput": result["samples_per_s"]
        and f"{result['samples_per_s']:,.1f} samples/s at a global batch of {result['global_batch_size']}",
        "GPU time": active is not None
        and f"{active:.1f} ms active and {idle:.1f} ms idle per step, over all GPUs",
        "background": result["background_samples_per_step"] is not None
        and f"{result['background_samples_per_step']:g} samples per step",
        "conditions": "\n".join(fold((seen["host"], _proof(seen)) for seen in run.record["conditions"])),
        "valid": "yes" if result["valid"] else "\n".join(f"NO: {reason}" for reason in result["reasons"]),
        "files": shown_path(run.path),
    }
    click.secho(f"\nrun {run.id}: {result['state']}", bold=True)
    for label, text in lines.items():
        for number, line in enumerate((text or "").splitlines()):
            click.echo(f"  {'' if number else label:<11} {line}")


def _step_time(result: Json) -> str:
    if result["step_ms"] is not None:
        spread = f"{result['step_ms_p10']:.1f} to {result['step_ms_p90']:.1f}"
        return (
            f"{result['step_ms']:.1f} ms (median of {result['measured_steps']} steps on the slowest rank; "
            f"80% took {spread})"
        )
    if result["steps"]:
        return f"none: all {result['steps']} steps were warm-up or profiled; raise --steps or lower --warmup"
    return "none: the job took no torch optimizer step, and did not use bpfkit.steps()"


def _proof(condition: Json) -> str:
    kind, asked = condition["kind"], wording.setting(condition, "asked")
    if condition["measured"] is None:
        return f"{asked}, read back" if condition["read_back"] else f"{asked}, never seen under load"
    if "bytes" in condition:
        return f"{asked}; the job's traffic peaked at {condition['measured'] / condition['asked']:.0%} of it"
    return f"{asked}; measured {wording.amount(kind, condition['measured'])} under load"
