"""Mending one method: the crash that is not tried again, `--rerun`, and which code each run got."""

import json

import pytest

from bpfkit.sweeps.journal import Journal

TRAIN = """
    import os, sys
    import bpfkit
    from methods import VERSION, step

    with open(os.environ["BPFKIT_OUT"] + "/got", "w") as file:
        print(VERSION, open("data/corpus.csv").read(), file=file, end="")
    for _ in bpfkit.steps(range(7)):
        step(sys.argv[-1])
"""
METHODS = "VERSION = {}\ndef step(method):\n    return method == 'topk' and {}\n"


def got(project):
    """Give what each run in the results says of its code and its data, by method and repeat."""
    return {
        (row["arg:method"], int(row["repeat"])): next(
            project.sweep.path.glob(f"{row['run']}/**/got")
        ).read_text()
        for row in project.sweep.rows()
    }


@pytest.mark.parametrize("place", ["here", "on_plain_lab"])
def test_a_rerun_mends_one_method_and_the_others_keep_their_runs_and_their_code(request, place):
    project = request.getfixturevalue(place)
    project.write("train.py", TRAIN)
    project.write("data/corpus.csv", "text")
    project.write("methods.py", METHODS.format(1, "typo"))

    def sweep(*flags, repeats=3):
        given = ["--name", "s", "--arg", "method=ddp,topk", "--repeats", repeats, "--separate-groups", *flags]
        return project("sweep", "--json", *given, "--", "python3", "train.py", check=False)

    broken = sweep()
    assert broken.returncode == 1
    assert broken.stderr.count("FAILED") == 3
    assert broken.stderr.count("--name s --rerun method=topk") == 1
    kept = [row for row in broken.json["rows"] if row["arg:method"] == "ddp"]

    project.write("methods.py", METHODS.format(2, "None"))
    assert "--rerun method=LEVEL" in sweep().stderr
    assert "'tokp' is no level of method" in sweep("--rerun", "method=tokp").stderr
    mended = sweep("--rerun", "method=topk")
    assert mended.returncode == 0, mended.stderr
    assert [row["run"] for row in mended.json["rows"][:3]] == [row["run"] for row in kept]
    assert [(row["tries"], row["code_version"]) for row in mended.json["rows"]] == [(1, 1)] * 3 + [(1, 2)] * 3
    assert sweep("--rerun", "method=topk").json["rows"] == mended.json["rows"]

    assert sweep(repeats=4).returncode == 0
    assert got(project) == {
        (method, repeat): said
        for method, said in (("ddp", "1 text"), ("topk", "2 text"))
        for repeat in (1, 2, 3, 4)
    }
    assert Journal.open(project.sweep.path).sentences_on_reruns() == [
        "The points with method=topk were run again with new code (version 2, which changes methods.py); "
        "the others ran version 1."
    ]


def test_a_point_whose_code_is_gone_makes_no_run_with_the_new_code(here):
    flags = ["sweep", "--var", "M=a,b", "--", "python", "job.py"]
    here(*flags)
    file = here.folder / "runs/sweep-M/sweep.json"
    state = json.loads(file.read_text())
    file.write_text(json.dumps({key: value for key, value in state.items() if key != "versions"}))
    here.write("job.py", (here.folder / "job.py").read_text() + "# mended\n")
    refused = here(*flags[:1], "--rerun", "M=b", "--repeats", 2, *flags[1:], check=False)
    assert "M=a has runs left, and its earlier code cannot be put back (job.py)" in refused.stderr
    assert len(here(*flags[:1], "--json", "--rerun", "b", *flags[1:]).json["rows"]) == 2
    assert not (here.folder / "runs/sweep-M-2").exists()


def test_a_kept_point_never_imports_the_new_code_through_an_install(here):
    here.write("src/lib/__init__.py", "VERSION = 1")
    here.write("train.py", "try:\n    import lib\nexcept ImportError:\n    pass")
    flags = ["--name", "s", "--var", "M=a,b", "--", "python", "train.py"]
    here("sweep", *flags)
    here.write("src/lib/__init__.py", "VERSION = 2")
    refused = here("sweep", "--rerun", "M=b", "--repeats", 2, *flags, check=False)
    assert "cannot be put back (src/lib/__init__.py)" in refused.stderr
