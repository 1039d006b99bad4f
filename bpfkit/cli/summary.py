"""What is printed when a run starts and when it ends."""

import shlex
from typing import TYPE_CHECKING

import click

from bpfkit.cli import phrases
from bpfkit.cli.output import note, note_error, print_json, print_labelled, shown_path
from bpfkit.cli.terminal import print_commands
from bpfkit.common.format import counted, format_size, listed, numbered, printable
from bpfkit.errors import fold
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.record import RunResult
from bpfkit.records.metrics import describe_outcome
from bpfkit.records.recovery import describe_events, describe_goodput, describe_restarts
from bpfkit.records.results import describe_failure
from bpfkit.records.run import Run
from bpfkit.records.withheld import by_reason
from bpfkit.runs.code_files import left_behind

if TYPE_CHECKING:
    from bpfkit.runs.start import Start

_UNLIKE = 1.25  # a mean this far from the median is more than jitter


def print_dry_run(start: "Start", *, as_json: bool) -> None:
    hosts = start.dry_run()
    if as_json:
        print_json({"run": None, "hosts": [{"host": name, **plan} for name, plan in hosts.items()]})
        return
    print_commands(hosts)
    note(f"Each rank would run: {shlex.join(start.job.command)}")
    for role in (role for role in start.job.roles if not role["main"]):
        note(f"{role['name']} would run on {', '.join(role['hosts'])}: {shlex.join(role['command'])}")


def print_start(run: Run) -> None:
    from bpfkit.runs.connections import loan_of_run

    loan = loan_of_run(run)
    note(f"started run {run.id}" + (f" in {loan.name}" if loan else ""))
    for host in run.hosts:
        gpus = [gpu["index"] for gpu in host["gpus"]]
        device = numbered("GPU", gpus) if gpus else "the CPU"
        where = RUNTIMES[host["runtime"]].describe(host["image"]["name"] if host["image"] else None)
        link = f"{host['interface']} ({host['address']})"
        roles = [
            one for one in run.record["job"]["roles"] if host["name"] in one["hosts"] and not one["main"]
        ]
        parts = [*(role["name"] for role in roles), host["ranks"] and numbered("rank", host["ranks"])]
        note(f"  {host['name']}: {listed(parts)} on {device}, {where}, over {link}")


def print_outcome(run: Run, *, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "run": run.id,
                "path": str(run.path),
                "slurm_job": run.slurm_job,
                **run.result,
                "conditions": run.record["conditions"],
            }
        )
        return
    result = run.result
    click.secho(f"\nrun {run.id}: {result['state']}", bold=True)
    lines = [
        ("ranks", _ranks(run)),
        ("hosts", run.emulated and str(run.emulated)),
        ("sites", run.conditions.sites),
        ("unequal", "\n".join(run.conditions.inequalities)),
        ("events", "\n".join(describe_events(result))),
        ("restarts", describe_restarts(result)),
        ("goodput", describe_goodput(result)),
        ("step time", _kept_step_time(result) if run.is_timed_by_kept_steps else _step_time(result)),
        ("steps", None if "events" in result else _unlike_steps(result)),
        ("throughput", _throughput(result)),
        ("sent", _sent(result)),
        ("GPU energy", _energy(result)),
        ("metrics", _metrics(result)),
        ("target", describe_outcome(run.record["job"]["until"], result)),
        ("GPU time", _gpu_time(result)),
        ("background", _background(result)),
        (
            "conditions",
            "\n".join(fold((seen["host"], phrases.proof(seen)) for seen in run.record["conditions"])),
        ),
        ("withheld", "\n".join(f"{keys}: {why}" for keys, why in by_reason(run.withheld))),
        ("checks", _tally(run)),
        ("unchecked", _unchecked(run)),
        ("warning", "\n".join(run.warnings)),
        ("valid", "yes" if result["valid"] else "\n".join(f"NO: {reason}" for reason in result["reasons"])),
        ("files", shown_path(run.path)),
    ]
    print_labelled(lines, indent=2)


def print_failure(run: Run) -> None:
    if failure := run.result.get("failure"):
        note_error(f"{describe_failure(failure)}. Its last lines:")
        note("\n".join(f"  | {line}" for line in failure["tail"].splitlines() or ["(it printed nothing)"]))
        if hint := left_behind(run):
            note(hint)


def _ranks(run: Run) -> str:
    result = run.result
    devices = counted(result["gpus_used"], "GPU") if result["gpus_used"] else "CPUs"
    way = " over ".join(filter(None, (result["backend"], result["transport"])))
    return f"{run.rank_count} on {devices} ({way})" if way else f"{run.rank_count} on {devices}"


def _step_time(result: RunResult) -> str | None:
    median = result["step_ms"]
    if median is None:
        return "none was recorded before the job was ended" if result["state"] == "cancelled" else None
    spread = f"{result['step_ms_p10']:.1f} to {result['step_ms_p90']:.1f}"
    steps = counted(result["measured_steps"] or 0, "step")
    if mean := result.get("mean_step_ms"):
        return f"{mean:.1f} ms (mean of {steps}; slowest rank: median {median:.1f}, 80% took {spread})"
    return f"{median:.1f} ms (median of {steps} on the slowest rank; 80% took {spread})"


def _kept_step_time(result: RunResult) -> str | None:
    mean, pace = result.get("mean_step_ms"), result.get("undisturbed_step_ms")
    kept = f"{mean:.1f} ms for each step that was kept" if mean else None
    return "; ".join(filter(None, [kept, f"{pace:.1f} ms undisturbed" if pace else None]))


def _unlike_steps(result: RunResult) -> str | None:
    mean, median = result.get("mean_step_ms"), result["step_ms"]
    if not mean or not median or 1 / _UNLIKE < mean / median < _UNLIKE:
        return None
    return f"not alike: their mean is {mean / median:.1f} times their median, and holds what came seldom"


def _throughput(result: RunResult) -> str | None:
    parts = []
    if samples := result["samples_per_s"]:
        parts.append(f"{samples:,.1f} samples/s at a global batch of {result['global_batch_size']}")
    if tokens := result.get("tokens_per_s"):
        parts.append(f"{tokens:,.0f} tokens/s")
    return "; ".join(parts)


def _sent(result: RunResult) -> str | None:
    sent = result.get("sent_bytes_per_step")
    return None if sent is None else f"{format_size(sent)} per step and host"


def _energy(result: RunResult) -> str:
    figures = {"per step": result.get("energy_j_per_step"), "to the target": result.get("energy_j_to_target")}
    return ", ".join(f"{joules:,.1f} J {what}" for what, joules in figures.items() if joules)


def _metrics(result: RunResult) -> str:
    last = {name: float(metric["last"]) for name, metric in result.get("metrics", {}).items()}
    return ", ".join(f"{printable(name)} {value:.5g}" for name, value in last.items())


def _tally(run: Run) -> str | None:
    held = sum(check["state"] == "held" for check in run.checks)
    return f"{held} of {len(run.checks)} held" if run.checks else None


def _unchecked(run: Run) -> str:
    unchecked = (check for check in run.checks if check["state"] == "unchecked" and "withholds" not in check)
    return "\n".join(fold((check["name"], check["detail"]) for check in unchecked))


def _gpu_time(result: RunResult) -> str | None:
    active, idle = result.get("gpu_active_ms"), result.get("gpu_idle_ms")
    if active is None or idle is None:
        return None
    return f"{active:.1f} ms active and {idle:.1f} ms idle per step, over all GPUs"


def _background(result: RunResult) -> str | None:
    samples = result["background_samples_per_step"]
    return None if samples is None else f"{samples:g} samples per step"
