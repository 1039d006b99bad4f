import gc
import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from bpfkit import api
from bpfkit.lab import Lab, why_unavailable
from tests.harness import ROOT, Workspace, sharing

END_TO_END = Path(__file__).with_name("e2e")
SLOW_FIXTURES = {"start", "serve", "browser"}  # a job's launcher, a queue's server and Chromium


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = set(getattr(item, "fixturenames", ()))
        if "make_lab" in fixtures:
            item.add_marker(pytest.mark.lab)
        if fixtures & SLOW_FIXTURES or item.path.is_relative_to(END_TO_END):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through all the tests and their imports


@pytest.fixture(autouse=True)
def shared_cores(request, monkeypatch):
    """Apply tests/harness/sharing.py to the Python API too, or switch it off for a test."""
    monkeypatch.setattr(sharing, "is_on", not request.node.get_closest_marker("own_cores"))
    for name in ("run", "sweep"):
        monkeypatch.setattr(api, name, sharing.in_calls_of(getattr(api, name)))


@pytest.fixture(scope="session")
def shared_data(pytestconfig):
    """The folder of recorded traces and tool output, which is not part of the repository."""
    folder = Path(os.environ.get("BPFKIT_TEST_DATA") or pytestconfig.rootpath / "../shared/data").resolve()
    if not folder.is_dir():
        pytest.skip(f"no test data in {folder}; set BPFKIT_TEST_DATA")
    return folder


@pytest.fixture
def recorded(shared_data):
    """`recorded(name)` is what a real tool once printed."""
    return lambda name: (shared_data / "tool-outputs" / name).read_text()


@pytest.fixture(scope="session")
def make_lab(tmp_path_factory):
    """`make_lab(hosts, **options)` starts a lab that lasts until its `down()` or the end of the session."""
    if reason := why_unavailable(docker=False):
        pytest.skip(reason)
    folders = []

    def make(hosts=None, **options):
        needs = {name: options[name] for name in ["docker", "slurm", "podman"] if name in options}
        if reason := why_unavailable(**needs):
            pytest.skip(reason)
        path = f"{os.environ['PATH']}:{ROOT}/.envs/apptainer/bin"
        if options.get("apptainer") and not shutil.which("apptainer", path=path):
            pytest.skip("no Apptainer; run scripts/apptainer-environment")
        folders.append(tmp_path_factory.mktemp("lab"))
        with mock.patch.dict(os.environ, PATH=path):
            lab = Lab.up(folders[-1], hosts, **options)
        with lab.ssh_config.open("a") as config:  # The default key exchange is most of a login's time.
            config.write("Host *\n    KexAlgorithms curve25519-sha256\n")
        return lab

    yield make
    for folder in folders:
        Lab.remove(folder)


@pytest.fixture(scope="session")
def lab(make_lab):
    """Two Docker hosts, as root. Tests share it, so each leaves it as it was found."""
    return make_lab()


@pytest.fixture
def here(tmp_path):
    """An empty project with no hosts."""
    return Workspace(tmp_path)


@pytest.fixture
def on_lab(tmp_path, lab):
    """An empty project on the shared lab. What a failed test leaves running is ended."""
    yield Workspace(tmp_path, lab)
    for host in lab.hosts:
        lab.heal(host.name)
        lab.run(host.name, "docker ps --all --quiet --filter label=bpfkit.run | xargs -r docker rm --force")
