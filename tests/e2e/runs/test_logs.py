"""Logs that are large, or that hold what the terminal cannot show."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 1 << 20
# A child inherits its parent's peak, so a small process stands between the tests and the command.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "bpfkit", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10, file=sys.stderr)
"""


def peak_bytes(project, *args):
    with (project.folder / "printed").open("w") as printed:
        command = [sys.executable, "-c", PEAK_OF, *args]
        done = subprocess.run(command, cwd=project.folder, stdout=printed, stderr=subprocess.PIPE, check=True)
    return int(done.stderr.split()[-1])


@pytest.mark.parametrize("where", ["host", "collected"])
@pytest.mark.parametrize("shape", ["lines", "one line"])
def test_memory_does_not_grow_with_a_log(here, where, shape):
    here("run", "--", "true")
    log = Path(here.record()["hosts"][0]["out"], "rank0.log")
    if where == "collected":
        here("clean")
        log = here.latest / "hosts/localhost/rank0.log"
    text = "x" * (100 * MIB) if shape == "one line" else "\n" * MIB + ('"loss" ' * 146 + "1\n") * (100 << 10)
    log.write_text(text)
    printed, label = here.folder / "printed", "localhost rank0 | "
    try:
        assert peak_bytes(here, "logs") < 80 * MIB
        expected = "".join(f"{label}{line}\n" for line in text.splitlines())
        is_whole = printed.read_text().endswith(expected)
        assert is_whole
        assert peak_bytes(here, "logs", "--json") < 80 * MIB
        *_, last = json.loads(printed.read_text())["logs"]
        is_whole = last == {"host": "localhost", "file": "rank0.log", "text": text}
        assert is_whole
    finally:
        log.unlink()
        printed.unlink()


def test_a_latin_1_terminal_gets_a_mark_for_what_it_lacks(here):
    here.env["PYTHONIOENCODING"] = "latin-1"
    assert here("run", "--", "printf", r"50%% \342\226\210|\n").stdout.startswith("50% ?|\n")
    assert "rank0 | 50% ?|\n" in here("logs").stdout
    assert here("logs", "--json", "--rank", 0).json["logs"][0]["text"] == "50% \u2588|\n"
