import json
from pathlib import Path

from tests.harness import eventually

STANDINS = Path(__file__).parents[2] / "standins"


def test_jobs_get_gpus_of_their_own_and_never_a_strangers(serve, make_lab):
    lab = make_lab(1, docker=False, bin=str(STANDINS))
    state = lab.path("node1", "/tmp/nvidia-smi.json")
    state.write_text(json.dumps({"gpus": [{"pids": [1]}, {}, {}, {}]}))
    queue = serve("-i", lab.inventory)
    host = queue.host("node1")
    assert (host["gpus"], host["free_gpus"], host["strangers"]) == (4, 3, [{"gpu": 0, "user": "root"}])

    show = "echo sees $CUDA_VISIBLE_DEVICES of $WORLD_SIZE; sleep 600"
    pair, single, last = (
        queue.client.ask("submit", submission={"job": {"command": ["sh", "-c", show]}, "gpus": gpus})["id"]
        for gpus in (2, 1, 1)
    )
    eventually(lambda: "sees 2,3 of 2" in queue.logs(pair) and "sees 1 of 1" in queue.logs(single), 240)
    assert queue.job(last)["state"] == "waiting"
    state.write_text(json.dumps({"gpus": [{}, {}, {}, {}]}))
    assert queue.until(last, "running")["hosts"][0]["gpus"] == [0]
    queue.close()
    lab.down()


def test_a_container_is_held_to_the_cores_and_memory_that_it_was_given(serve, make_lab):
    lab = make_lab(1, gpus=2, cpus=1, memory="1G")
    queue = serve("-i", lab.inventory)
    fair = queue.submit("--", "sleep", 600)
    stated = queue.submit("--cpus-per-gpu", 0.25, "--memory-per-gpu", "128M", "--", "sleep", 600)

    def limits(job_id):
        [run] = queue.until(job_id, "running")["runs"]
        template = "{{.HostConfig.NanoCpus}} {{.HostConfig.Memory}}"
        return lab.run("node1", f"docker inspect -f '{template}' bpfkit-{run['run']}-node1").stdout.split()

    assert limits(fair) == ["500000000", str(512 << 20)]
    assert limits(stated) == ["250000000", str(128 << 20)]
    queue.close()
    assert lab.run("node1", "docker ps -aq").stdout == ""
    missing = queue.submit("-v", "/no/such/folder", "--", "true")
    assert "/no/such/folder does not exist" in queue.until(missing, "failed")["detail"]
    lab.down()
