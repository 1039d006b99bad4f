"""A host gets the modules that its operations need, once, as source or as bytecode."""

import ast
import importlib.util
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from bpfkit.host import serve
from bpfkit.host.conditions.control import KINDS, control_for
from bpfkit.host.controller import bundle, wire
from bpfkit.host.loader import dialect

HOST = {"host": {"name": "here"}}


def file_of(module):
    """The file, as a bundle names it. None for a name that is no module of the host program."""
    parent, _, name = module.rpartition(".")
    folder = bundle.FOLDER.joinpath(*parent.split(".")[2:])
    spec = parent.startswith("bpfkit.host") and PathFinder.find_spec(name, [str(folder)])
    return Path(spec.origin).relative_to(bundle.FOLDER).as_posix() if spec else None


def imported_by(file):
    package = ".".join(["bpfkit.host", *file.split("/")[:-1]])
    for node in ast.walk(ast.parse(bundle.source(file))):
        if isinstance(node, ast.ImportFrom) and node.level:
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from filter(None, map(file_of, [origin, *(f"{origin}.{one.name}" for one in node.names)]))


def talk(data):
    return subprocess.run([*wire.argv(sys.executable), ""], input=data, capture_output=True, timeout=60)


@pytest.mark.parametrize("module", ["serve", *serve.OPERATIONS])
def test_a_bundle_holds_all_that_its_files_import(module):
    files = bundle.files_for(module)
    assert file_of(f"bpfkit.host.{module}") in files
    assert {needed for file in files for needed in imported_by(file)} <= files


def test_what_is_imported_by_name_travels_too():
    by_name = {
        file.relative_to(bundle.FOLDER).as_posix()
        for file in bundle.FOLDER.rglob("*.py")
        if "import_module" in file.read_text() or "__import__" in file.read_text()
    }
    assert by_name == {"loader.py", "serve.py", "conditions/control.py"}
    controls = {file_of(type(control_for(kind)).__module__) for kind in KINDS}
    assert controls <= bundle.files_for("conditions.control")


def test_status_travels_light_and_a_module_travels_once():
    assert {"conditions/tc.py", "jobs/install.py", "nvidia.py"}.isdisjoint(bundle.files_for("jobs.state"))
    shipment = wire.Shipment(None)
    first, second = (len(shipment.request("job_status", HOST)) for _ in range(2))
    assert second < 100 < first


@pytest.mark.parametrize("host_dialect", [dialect(), "cpython-38 final", None])
def test_a_host_answers_from_source_and_from_bytecode(host_dialect):
    shipment = wire.Shipment(host_dialect)
    assert (shipment.compiled_for is not None) == (host_dialect == dialect())
    asked = [shipment.program(), shipment.request("probe", HOST), shipment.request("read_clock", HOST)]
    said = talk(b"".join(asked)).stdout
    probe, clock = (frame["reply"] for frame in map(wire.decode, said.splitlines()) if frame)
    assert wire.dialect_in(said) == dialect()
    assert (probe["name"], probe["time"] <= clock["time"]) == ("here", True)


def test_status_and_a_limit_load_no_typing():
    modules = ("loader", "serve", "probe", "jobs.state", "conditions.changes", "conditions.tc")
    script = f"""
import importlib, sys
sys.path.insert(0, {str(bundle.FOLDER.parent)!r})
for module in {modules}: importlib.import_module("host." + module)
print("typing" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-ISBc", script], text=True) == "False\n"


def test_bytecode_for_another_python_is_refused_before_anything_runs():
    shipment = wire.Shipment(dialect())
    shipment.compiled_for = "cpython-38 final"
    done = talk(shipment.program() + shipment.request("probe", HOST))
    assert done.stderr == b"this Python cannot run bytecode for cpython-38 final\n"
    assert not any(map(wire.decode, done.stdout.splitlines()))


def test_a_greeting_counts_once_its_line_has_ended():
    greeting = b"Welcome!\n" + wire.READY + b" cpython-312 final\r\n"
    assert {wire.dialect_in(greeting[:end]) for end in range(len(greeting))} == {None}
    assert wire.dialect_in(greeting) == "cpython-312 final"
