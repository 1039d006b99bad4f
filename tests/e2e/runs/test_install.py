import pytest

from tests.harness import OFFLINE_PIP, write_wheel

USE_IT = ("--", "python", "-c", "import os, extra, yaml; print(extra.VALUE, os.environ['BPF_INSTALL'])")


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_an_install_is_done_once_reused_and_known_to_be_stale(on_lab, runtime):
    wheel = write_wheel(on_lab.folder, "extra", "VALUE = 'one'")
    counter = f"/tmp/installs-{runtime}"
    for host in ("node1", "node2"):
        on_lab.lab.run(host, f"mkdir {counter}")
    on_lab.write(
        "bpfkit.yml",
        f"""
        runtime: {runtime}
        mounts: [{counter}]
        env: {OFFLINE_PIP}
        install:
          pip: [./{wheel.name}]
          shell: ['python -c "import extra" && echo done >> {counter}/count']
        """,
    )
    assert on_lab("run", "--install", *USE_IT).stdout.startswith("one 1\n")
    assert "up to date" in on_lab("run", "--install", *USE_IT).stderr
    assert on_lab.lab.path("node2", f"{counter}/count").read_text() == "done\n"

    write_wheel(on_lab.folder, "extra", "VALUE = 'two'")
    stale = on_lab("run", *USE_IT)
    assert "node1, node2: `install:` has changed" in stale.stderr
    assert stale.stdout.startswith("one 0\n")
    assert [host["uses_install"] for host in on_lab.record()["hosts"]] == [True, True]
    assert on_lab("run", "--install", *USE_IT).stdout.startswith("two 1\n")


def test_requirements_txt_is_the_default_also_on_this_machine(here):
    wheel = write_wheel(here.folder, "extra", "VALUE = 'local'")
    here.write("requirements.txt", f"--no-index\n./{wheel.name}\n")
    here("run", "--", "true")
    assert here.record()["hosts"][0]["uses_install"] is False
    assert here("run", "--install", *USE_IT).stdout.startswith("local 1\n")

    here.write("requirements.txt", f"--no-index\n--no-deps\n./{wheel.name}\n")
    assert "requirements.txt has changed" in here("run", "--", "true").stderr
    (here.folder / "requirements.txt").unlink()
    assert "add --install once to drop it" in here("run", "--", "true").stderr
    here("run", "--install", "--dry-run", "--", "true")
    assert "dropped the earlier install" in here("run", "--install", "--", "true").stderr
    gone = here("run", *USE_IT, check=False).stderr
    assert "No module named 'extra'" in gone
    assert "--install" not in gone


def test_a_failed_install_shows_why_and_keeps_nothing(on_lab):
    images = on_lab.lab.run("node1", "docker images --quiet | sort").stdout
    on_lab.write("bpfkit.yml", "install: {shell: ['echo no compiler; exit 7']}\n")
    done = on_lab("start", "--install", check=False)
    assert done.returncode == 1
    assert "the install failed with exit code 7" in done.stderr
    assert "no compiler" in done.stderr
    assert (
        on_lab.hosts.containers("node1"),
        on_lab.lab.run("node1", "docker images --quiet | sort").stdout,
    ) == (
        [],
        images,
    )
