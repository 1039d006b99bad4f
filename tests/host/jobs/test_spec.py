from bpfkit.host.jobs.spec import job_on
from bpfkit.remote.wire.variables import read_host, read_request


def test_the_job_wins_over_the_host_and_the_host_over_the_default():
    host = read_host(
        "a", {"image": "hosts", "nproc": 2, "env": {"A": 1, "B": 1}, "mounts": ["/a:/m:ro", "/k"]}
    )
    job = read_request("start_job", {"job": {"nproc": 4, "env": {"B": "2"}, "mounts": ["/b:/m"]}})["job"]
    merged = job_on(host, job | {"image": None})
    assert (merged.image, merged.nproc, merged.env) == ("hosts", 4, {"A": "1", "B": "2"})
    assert [(mount["source"], mount["target"]) for mount in merged.mounts] == [("/b", "/m"), ("/k", "/k")]
    assert job_on({"name": "a"}, {}).image.startswith("pytorch/pytorch:")
