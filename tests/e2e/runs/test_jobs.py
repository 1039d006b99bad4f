"""What a job gets, and how it ends, on Docker hosts."""

import json
import re
import signal

import pytest

from tests.harness import SLEEP, eventually

AWKWARD = [
    *(
        "two words",
        "it's",
        'a "quote"',
        "$HOME",
        "`id`; ls",
        '{"json": [1]}',
        "new\nline",
        "",
        "é☃",
        "--json",
    ),
    *("{{ 1+1 }}", "{{.ID}}", "{%", '{{"a"}}', "back\\slash"),
]
REPORTER = """
    import getpass, json, os, socket, sys
    stat = os.statvfs("/dev/shm")
    shm = stat.f_blocks * stat.f_frsize
    seen = {
        "argv": sys.argv[1:], "env": dict(os.environ), "user": getpass.getuser(), "shm": shm,
        "names": [socket.gethostbyname(name) for name in ("node1", "node2")],
    }
    json.dump(seen, open(f"{os.environ['BPFKIT_OUT']}/seen{os.environ['RANK']}.json", "w"))
"""


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_each_rank_gets_its_variables_and_the_users_text_unchanged(on_lab, runtime):
    script = REPORTER if runtime == "docker" else REPORTER.replace('("node1", "node2")', "()")
    on_lab.write("report.py", script)
    variables = {f"TEXT{number}": text for number, text in enumerate(AWKWARD)}
    flags = [f"--env={name}={text}" for name, text in variables.items()]
    on_lab(
        "run",
        "--runtime",
        runtime,
        "--nproc",
        "2",
        "--shm-size",
        "96m",
        *flags,
        "--",
        "python",
        "report.py",
        *AWKWARD,
    )

    addresses = [host.address for host in on_lab.lab.hosts]
    for rank in range(4):
        seen = json.loads(on_lab.collected(f"node{rank // 2 + 1}", f"seen{rank}.json"))
        expected = {
            **variables,
            "RANK": rank,
            "LOCAL_RANK": rank % 2,
            "WORLD_SIZE": 4,
            "MASTER_ADDR": addresses[0],
            "DMLC_WORKER_ID": rank // 2,
            "DMLC_NUM_WORKER": 2,
            "BPF_INSTALL": 0,
            "GLOO_SOCKET_IFNAME": "eth0",
            "HOST_LIST": f"{addresses[0]}:2,{addresses[1]}:2",
            "NVIDIA_VISIBLE_DEVICES": "void",
        }
        assert seen["argv"] == AWKWARD
        assert {name: seen["env"][name] for name in expected} == {k: str(v) for k, v in expected.items()}
        if runtime == "docker":
            assert (seen["shm"], seen["names"]) == (96 << 20, addresses)


def test_a_container_gets_its_limits_and_mounts_and_outlives_the_terminal(on_lab):
    for host in ("node1", "node2"):
        on_lab.lab.run(host, "mkdir -p '/tmp/a, b'")
    on_lab.write(
        "bpfkit.yml", "cpus: 0.5\nmemory: 300m\nmounts: ['/tmp/a, b:/data:ro']\nenv: {API_TOKEN: hunter2}\n"
    )
    with on_lab.spawn("start", *SLEEP) as start:
        assert start.finish().returncode == 0
        start.signal_group(signal.SIGHUP)

    (name,) = on_lab.hosts.containers("node2")
    (container,) = json.loads(on_lab.lab.run("node2", f"docker inspect {name}").stdout)
    assert container["State"]["Running"]
    assert (container["HostConfig"]["NanoCpus"], container["HostConfig"]["Memory"]) == (5 * 10**8, 300 << 20)
    assert [(m["Source"], m["RW"]) for m in container["Mounts"] if m["Destination"] == "/data"] == [
        ("/tmp/a, b", False)
    ]
    assert container["Config"]["Labels"] == {"bpfkit.owner": "root", "bpfkit.run": on_lab.latest.name}
    assert "API_TOKEN=hunter2" in container["Config"]["Env"]

    record = on_lab.record()
    assert "hunter2" not in json.dumps(record) + on_lab("start", "--dry-run", *SLEEP).stdout
    assert record["hosts"][1]["image"]["id"] == container["Image"]
    assert abs(record["hosts"][1]["clock_offset_s"]) <= record["hosts"][1]["clock_error_s"] + 1e-5
    assert [host["changed"] for host in on_lab("stop", "--json").json["hosts"]] == [True, True]
    assert "was not running" in on_lab("stop").stdout


def test_a_failing_rank_stops_the_others_and_is_shown(on_lab):
    on_lab.write(
        "job.py",
        """
        import os, signal, sys, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.environ["RANK"] == "1":
            time.sleep(1)
            print("the loss is NaN")
            sys.exit(3)
        time.sleep(600)
        """,
    )
    done = on_lab("run", "--", "python", "job.py", check=False, timeout=120)

    assert done.returncode == 3
    assert re.search(r"rank 1 failed on node2 with exit code 3.*\n.*the loss is NaN", done.stderr)
    assert on_lab.hosts.containers("node1") == []
    assert re.search(r"node1 +exited .* stopped\nnode2 +exited +3 .* rank 1 crashed", on_lab("status").stdout)
    assert on_lab("wait", check=False).returncode == 3
    assert on_lab("logs", "--rank", "1").stdout.startswith("the loss is NaN\n")


def test_running_out_of_memory_is_named(on_lab):
    done = on_lab("run", "--memory", "80m", "--", "python", "-c", "b = b'x' * (500 << 20)", check=False)
    assert done.returncode == 137
    assert "ran out of memory" in done.stderr


def test_status_tells_killed_from_unreachable_and_logs_survive_a_cut(on_lab):
    on_lab("start", *SLEEP)
    on_lab.await_logs("up", 2)
    with on_lab.spawn("logs", "-f") as following:
        on_lab.lab.run("node1", f"docker kill {on_lab.hosts.containers('node1')[0]}")
        eventually(lambda: on_lab.hosts.containers("node1") == [])
        on_lab.lab.cut("node2")
        done = on_lab("status", "--json", check=False)
        on_lab.lab.heal("node2")
        assert done.returncode == 1
        assert [(h["state"], h["exit_code"]) for h in done.json["hosts"]] == [
            ("exited", 137),
            ("unknown", None),
        ]

        assert on_lab("wait", check=False).returncode == 137
        assert sorted(following.finish().stdout.splitlines()) == ["node1 rank0 | up", "node2 rank1 | up"]
