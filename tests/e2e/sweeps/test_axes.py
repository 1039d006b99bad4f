"""The axes that are set on hosts, in the lab."""

import json
import re

import pytest


@pytest.fixture
def gpus(on_plain_lab):
    """Two A100s on each host."""
    files = [on_plain_lab.lab.path(host.name, "/tmp/nvidia-smi.json") for host in on_plain_lab.lab.hosts]
    for file in files:
        file.write_text(json.dumps({"gpus": [{}, {}]}))
    yield lambda: [json.loads(file.read_text()) for file in files]
    for file in files:
        file.unlink()


def test_the_sample_jobs_step_time_rises_as_bandwidth_falls(on_lab):
    job = ("python", "-m", "bpfkit.job.workloads.train", "--width=512", "--batch-size=16")
    profile = ("--steps=8", "--warmup=1", "--profile=torch", "--profile-steps=2")
    on_lab("sweep", "--name=s", "--bandwidth=unlimited,40mbit", "--gpus=none", *profile, "--", *job)
    slow, fast = on_lab.sweep.rows()

    gradient_bytes = int(re.search(r"(\d+) bytes of gradients", on_lab.sweep.log(slow))[1])
    assert float(slow["step_ms"]) > float(fast["step_ms"])
    assert float(slow["step_ms"]) > 0.95 * 8000 * gradient_bytes / 40e6
    assert float(slow["exposed_comm_ms"]) > float(fast["exposed_comm_ms"])
    assert 0 < int(slow["measured_bps"]) < 1.15 * 40e6
    assert [(row["bandwidth_bps"], row["valid"]) for row in (slow, fast)] == [
        ("40000000", "true"),
        ("", "true"),
    ]
    assert (on_lab.sweep.path / "figures/breakdown.pdf").read_bytes().startswith(b"%PDF")
    assert not on_lab.hosts.containers("node1")
    on_lab.sweep.assert_hosts_are_clean()


def test_cores_and_memory_give_a_table_that_sim_loads(on_lab):
    flags = (
        "--num-hosts=1",
        "--gpus-per-host=2",
        "--gpus=none",
        "--cpus-per-gpu=0.25,0.5",
        "--memory-per-gpu=256M",
    )
    on_lab.sweep(*flags)
    table = on_lab.sweep.rows("sensitivity.csv")

    assert [list(row.items())[:3] for row in table] == [
        [("model", "s"), ("cores_per_gpu", cores), ("mem_gb_per_gpu", "0.25")] for cores in ("0.25", "0.5")
    ]
    assert max(float(row["speed"]) for row in table) == 1
    job = json.loads((on_lab.sweep.path / on_lab.sweep.rows()[0]["run"] / "run.json").read_text())["job"]
    assert (job["nproc"], job["cpus"], job["memory_bytes"]) == (2, 0.5, 512 << 20)
    on_lab.write("jobs.csv", "job_id,arrival_s,gpus,duration_s,model\n1,0,1,600,s\n")
    inputs = ("--trace=jobs.csv", "--cluster=1x8", "--sensitivity=runs/s/sensitivity.csv")
    assert on_lab("sim", *inputs, "--json").json["mean_jct_s"] == pytest.approx(600, abs=1)


def test_another_image_is_not_mixed_in(on_lab):
    words = ("sweep", "--name=s", "--num-hosts=1", "--gpus=none", "--image=mine", "--", "true")
    rebuild = (
        f"docker create --name made {on_lab.lab.image} true && docker commit made mine && docker rm made"
    )
    try:
        on_lab.lab.run("node1", f"docker tag {on_lab.lab.image} mine")
        on_lab(*words)
        on_lab.lab.run("node1", rebuild)
        refused = on_lab("--repeats=2", *words, check=False)
    finally:
        on_lab.lab.run("node1", "docker rmi mine")
    assert (refused.returncode, len(on_lab.sweep.rows())) == (2, 1)
    assert "the image has changed on node1" in refused.stderr


def test_hosts_by_bandwidth_uses_sockets_throughout_and_one_host_once(on_plain_lab):
    found = on_plain_lab.sweep("--num-hosts=1,2", "--bandwidth=20mbit,unlimited", "--json").json
    rows = found["rows"]

    assert [(row["bandwidth_bps"], row["hosts"]) for row in rows] == [(20e6, 2), (None, 1), (None, 2)]
    assert all(row["valid"] and on_plain_lab.sweep.log(row).startswith("got [] 1") for row in rows)
    expected = [rows[1]["mean_step_ms"] / row["mean_step_ms"] for row in rows]
    assert [point["scaling_efficiency"] for point in found["points"]] == pytest.approx(expected, rel=0.01)
    assert str(on_plain_lab.sweep.path / "figures/scaling_efficiency_vs_hosts.png") in found["figures"]


def test_clock_and_power_are_set_measured_and_undone(on_plain_lab, gpus):
    on_plain_lab.sweep("--gpu-clock=900", "--gpu-power=250", "--gpus-per-host=1", "--arg=ms=450")
    (row,) = on_plain_lab.sweep.rows()

    assert (row["clock_mhz"] in ("900", "900.0"), row["ranks"], row["valid"]) == (True, "2", "true")
    assert float(row["energy_j"]) > 0
    for state in gpus():
        assert any("-pl 250" in change for change in state["changes"])
        assert not state["gpus"][0].get("lock") and state["gpus"][0]["power_limit"] == 400
    assert "NVIDIA A100" in on_plain_lab("report", "s", "--json").json["methods"]


@pytest.mark.parametrize(
    ("flag", "said"),
    [("--gpu-clock=900,905,1410", "cannot run at 905 MHz"), ("--gpu-power=250,900", "100 to 400 W, not 900")],
)
def test_every_value_is_checked_before_the_first_run(on_plain_lab, gpus, flag, said):
    refused = on_plain_lab.sweep(flag, "--num-hosts=1,2", check=False)
    assert (refused.returncode, said in refused.stderr) == (2, True)
    assert not on_plain_lab.sweep.path.exists()
    assert not any(state.get("changes") for state in gpus())


def test_unlimited_is_not_measured_under_a_limit_set_by_hand(on_plain_lab):
    on_plain_lab("tc", "add", "1")
    try:
        refused = on_plain_lab.sweep("--bandwidth=10,unlimited", check=False)
    finally:
        on_plain_lab("tc", "reset")
    assert refused.returncode == 1
    assert "a tc limit is in force" in refused.stderr
    assert not on_plain_lab.sweep.path.exists()


def test_a_file_that_is_added_or_is_edited_in_a_mount_is_a_change(on_lab):
    on_lab.write("job.py", "pass")
    for host in on_lab.lab.hosts:
        on_lab.lab.run(host.name, "mkdir -p /var/tmp/mylib; echo 1 >/var/tmp/mylib/model.py")
    flags = ("--mount=/var/tmp/mylib:/lib2", "--var=X=1")
    on_lab.sweep(*flags)
    on_lab.write("local.json", "{}")
    on_lab.lab.run("node2", "echo 2 >/var/tmp/mylib/model.py")
    refused = on_lab.sweep(*flags, check=False)
    assert "the code has changed (/var/tmp/mylib/model.py on node2, local.json;" in refused.stderr
    on_lab.write(".bpfkitignore", "local.json\n/var/tmp/mylib\n")
    assert "1 of them done before" in on_lab.sweep(*flags).stderr
    for host in on_lab.lab.hosts:
        on_lab.lab.run(host.name, "rm -r /var/tmp/mylib")
