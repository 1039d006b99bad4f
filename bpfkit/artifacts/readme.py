"""An artifact's README.md."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from bpfkit import __version__
from bpfkit.artifacts.replay import what_is_hidden
from bpfkit.artifacts.settings import Settings
from bpfkit.common.defaults import ARTIFACT_MANIFEST
from bpfkit.common.format import counted, listed
from bpfkit.report.sweep.agreement import TOLERANCE
from bpfkit.report.sweep.targets import Target
from bpfkit.sweeps import grid
from bpfkit.sweeps.versions import version_of

_FILES = {
    "settings.json": "The job's command and settings, the axes and the hosts",
    "results.csv": "A row for each run",
    "means.csv": "Each point's means, with their 95% confidence intervals from `low` to `high`",
    "curves.csv": "Every value of a metric that a run logged",
    "figures/": "The figures, as PNG and PDF",
    "redraw.py`, `figures.json": "The script that draws them again, and their labels",
    ARTIFACT_MANIFEST: "Each file's SHA-256 digest, and the version of this format",
}


def readme(settings: Settings, findings: Sequence[str], methods: str, captions: Mapping[str, str]) -> str:
    parts = [
        f"# {settings.name}",
        f"This folder holds the code, settings and results of an experiment, from bpfkit {__version__}.",
        _as_text(" ".join(findings)),
        "## Redraw the figures",
        "This needs Python 3.10 or later with matplotlib 3.7 or later, and writes into `redrawn/`.",
        "```sh\npython redraw.py\n```",
        "## Run it again",
        *_running(settings),
        "## Methods",
        _as_text(methods),
        "## Files",
        _table(("File", "Contents"), [*_code(settings), *((f"`{n}`", text) for n, text in _FILES.items())]),
        *_changes(settings),
        *(["## Figures"] if captions else []),
        "\n".join(f"- `{name}`: {_as_text(caption)}" for name, caption in captions.items()),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _running(settings: Settings) -> Iterator[str]:
    count, hidden = len(settings.hosts), what_is_hidden(settings.job, settings.hosts)
    flags = "".join(f" {flag}" for flag in (*(["--install"] if settings.installs else []), *hidden))
    yield (
        "Install bpfkit and what the code imports. Then, in this folder, give the first command for "
        f"{counted(count, 'host')} emulated on your machine, or the second with your own hosts."
    )
    own = ",".join(f"HOST{number + 1}" for number in range(count))
    yield f"```sh\nbpfkit sweep --from . --emulate {count}{flags}\nbpfkit sweep --from . -H {own}{flags}\n```"
    if hidden:
        yield (
            f"This folder does not hold what {listed(f'`{flag}`' for flag in hidden)} "
            "stands for, so give your own. `-e NAME` takes the value that the variable has in your shell."
        )
    runs = len(grid.points_of(settings.axes)) * settings.repeats
    yield (
        f"That makes {counted(runs, 'run')} of the job, and says which points agree with these results "
        f"within {TOLERANCE:.0%}. `--repeats`, or an axis's flag with fewer levels, makes fewer runs. "
        "The results go to `runs/` beside this folder, which stays as it is."
    )
    if settings.timed_to and settings.timed_to != settings.job.until:
        target = shlex.quote(str(Target(**settings.timed_to)))
        yield f"The results here have a later target. Compare with `bpfkit report FOLDER --until {target}`."
    yield "The job's command is this, to which the axes and the seed add their arguments:"
    yield f"    {shlex.join(settings.job.command)}".replace("\n", "\n    ")


def _code(settings: Settings) -> Iterator[tuple[str, str]]:
    points = grid.points_of(settings.axes)
    for number, version in settings.code.items():
        own = [point for point in points if version_of(point, settings.reruns) == number]
        telling = {axis for rerun in settings.reruns for axis in rerun.chosen}
        which = listed(grid.describe({a: level for a, level in p.items() if a in telling}) for p in own)
        whose = f"Version {number} of the code, which ran for {which}" if len(settings.code) > 1 else ""
        yield f"`{version.folder}/`", whose or "The code that ran"


def _changes(settings: Settings) -> Iterator[str]:
    def names(field: str) -> str:
        return listed(f"`{name}`" for one in settings.code.values() for name in getattr(one, field))

    if left_out := names("left_out"):
        yield f"The code names files that are not here, such as its data: {left_out}."
    if edited := names("without_credentials"):
        yield f"`<hidden>` stands in place of a credential in {edited}."
    yield (
        "The hosts are called node1, node2 and so on. Where the settings or the code named a home folder, "
        "a user or a host, they have `<home>`, `<user>` or `<node1>`, and bpfkit puts in yours."
    )


def _as_text(text: str) -> str:
    """Escape what Markdown would take for a tag, emphasis or a formula."""
    return re.sub(r"<(?=\w)|[\\*$]|(?<!\w)_", r"\\\g<0>", text)


def _table(heading: tuple[str, str], rows: Sequence[tuple[str, str]]) -> str:
    lines = [heading, ("---", "---"), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
