"""A host gets the whole host program at once, as source or as bytecode."""

import subprocess
import sys

import pytest

from bpfkit.host.controller import bundle, wire
from bpfkit.host.loader import python_tag

HOST = {"host": {"name": "here"}}


def talk(data):
    return subprocess.run([*wire.argv(sys.executable), ""], input=data, capture_output=True, timeout=60)


@pytest.mark.parametrize("host_tag", [python_tag(), "cpython-38 final", None])
def test_a_host_answers_from_source_and_from_bytecode(host_tag):
    asked = [wire.request_frame("probe", HOST), wire.request_frame("read_clock", HOST)]
    said = talk(b"".join([wire.program_for(host_tag), *asked])).stdout
    probe, clock = (frame["reply"] for frame in map(wire.decode, said.splitlines()) if frame)
    assert wire.python_tag_in(said) == python_tag()
    assert (probe["name"], probe["time"] <= clock["time"]) == ("here", True)


def test_bytecode_for_another_python_is_refused_before_anything_runs(monkeypatch):
    monkeypatch.setattr(bundle, "python_tag", lambda: "cpython-38 final")
    done = talk(wire.program_for("cpython-38 final") + wire.request_frame("probe", HOST))
    assert done.stderr == b"this Python cannot run bytecode for cpython-38 final\n"
    assert not any(map(wire.decode, done.stdout.splitlines()))


def test_a_greeting_counts_once_its_line_has_ended():
    greeting = b"Welcome!\n" + wire.READY + b" cpython-312 final\r\n"
    assert {wire.python_tag_in(greeting[:end]) for end in range(len(greeting))} == {None}
    assert wire.python_tag_in(greeting) == "cpython-312 final"
