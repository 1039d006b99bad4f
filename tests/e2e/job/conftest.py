import json

import pytest

from tests.harness import bpfkit, write_training_script


@pytest.fixture(scope="session")
def cluster(make_lab):
    """A user who is not root, on hosts whose NICs differ and that know no name but their own."""
    return make_lab(user="ada", mixed_nics=True)


@pytest.fixture
def job(cluster, tmp_path):
    """Writes train.py, and runs bpfkit beside it."""
    (tmp_path / "bpfkit.yml").write_text(f"hosts: {json.dumps(str(cluster.inventory))}\nworkdir: .\n")

    def run(verb, *args, script=None):
        if script:
            write_training_script(tmp_path / "train.py", script)
        return bpfkit(verb, "--json", *args, cwd=tmp_path).json

    return run


@pytest.fixture
def collected(tmp_path):
    """The text of the run's collected files that match a pattern, by HOST/FILE."""

    def read(pattern):
        files = sorted(tmp_path.glob(f"runs/*/hosts/*/{pattern}"))
        return {f"{file.parent.name}/{file.name}": file.read_text() for file in files}

    return read
