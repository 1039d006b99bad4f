"""A host gets the whole host program at once, as source or as bytecode."""

import subprocess
import sys

import pytest

from bpfkit.host.loader import python_tag
from bpfkit.remote.wire import bundle, frames


def call(op):
    return frames.encode({"op": op, "host": {"name": "here"}, "request": {}})


def talk(data):
    return subprocess.run([*frames.argv(sys.executable), ""], input=data, capture_output=True, timeout=60)


@pytest.mark.parametrize("host_tag", [python_tag(), "cpython-38 final", None])
def test_a_host_answers_from_source_and_from_bytecode(host_tag):
    asked = [call("probe"), call("read_clock")]
    said = talk(b"".join([frames.program_for(host_tag), *asked])).stdout
    probe, clock = (frame["reply"] for frame in map(frames.decode, said.splitlines()) if frame)
    assert frames.python_tag_in(said) == python_tag()
    assert (probe["name"], probe["time"] <= clock["time"]) == ("here", True)


def test_bytecode_for_another_python_is_refused_before_anything_runs(monkeypatch):
    monkeypatch.setattr(bundle, "python_tag", lambda: "cpython-38 final")
    done = talk(frames.program_for("cpython-38 final") + call("probe"))
    assert done.stderr == b"this Python cannot run bytecode for cpython-38 final\n"
    assert not any(map(frames.decode, done.stdout.splitlines()))


def test_a_greeting_counts_once_its_line_has_ended():
    greeting = b"Welcome!\n" + frames.READY + b" cpython-312 final\r\n"
    assert {frames.python_tag_in(greeting[:end]) for end in range(len(greeting))} == {None}
    assert frames.python_tag_in(greeting) == "cpython-312 final"
