import json
from pathlib import Path

from tests.harness import eventually


def test_a_job_on_a_lost_host_has_ended_before_it_starts_elsewhere(serve, make_lab):
    lab = make_lab(2, docker=False, gpus=1)
    queue = serve("-i", lab.inventory, "--lease", 6)
    # It ignores SIGTERM, so it lives for as long as any job can.
    job_id = queue.submit(
        "--", "sh", "-c", "trap '' TERM; while :; do date +%s.%N >> /tmp/alive; sleep .1; done"
    )
    [seat] = queue.until(job_id, "running")["hosts"]
    lost, other = seat["host"], "node2" if seat["host"] == "node1" else "node1"
    eventually(lab.path(lost, "/tmp/alive").exists)

    lab.cut(lost)
    queue.until(job_id, "running", lambda job: job["hosts"][0]["host"] == other)
    eventually(lambda: len(lab.run(other, "cat /tmp/alive", check=False).stdout.split()) > 3)
    there, here = ([float(line) for line in lab.path(name, "/tmp/alive").open()] for name in (lost, other))
    assert there[-1] < here[0]
    assert queue.host(lost)["state"] == "down"

    lab.heal(lost)
    first = queue.job(job_id)["runs"][0]
    ending = Path(first["path"], "hosts", lost, "exit.json")
    eventually(
        lambda: ending.exists() and not lab.path(lost, f"/var/tmp/bpfkit-0/runs/{first['run']}").exists()
    )
    assert json.loads(ending.read_text())["reason"] == "lease_lapsed"
    assert queue.host(lost)["state"] == "up"
    assert json.loads(Path(first["path"], "run.json").read_text())["result"]["state"] == "lease_lapsed"
    queue.kill()
    lab.down()
