"""Replies and records with every key that real ones have. A test names only those that it is about.

Nothing here imports bpfkit, because the contract is recorded with a release whose internals differ.
"""

EPOCH = "2025-01-01T00:00:00Z"


def gpu_identity(index=0, **fields):
    return {
        "index": index,
        "uuid": f"GPU-{index}",
        "name": "NVIDIA A100",
        "driver": "570.86",
        "bus_id": f"00000000:0{index}:00.0",
        **fields,
    }


def gpu(index=0, **fields):
    return {
        **gpu_identity(index),
        "persistence": "Enabled",
        "mig": "Disabled",
        "throttle": [],
        "utilization_pct": 0,
        "memory_used_mib": 0,
        "power_w": 50,
        "power_limit_w": 400,
        "power_min_w": 100,
        "power_max_w": 400,
        "clock_mhz": 210,
        "max_clock_mhz": 1410,
        "application_mhz": 1095,
        "application_memory_mhz": 1215,
        "default_mhz": 1095,
        "default_memory_mhz": 1215,
        **fields,
    }


def probe(number=1, **fields):
    return {
        "name": f"gpu{number}",
        "hostname": f"machine{number}.lab",
        "user": "ada",
        "uid": 1000,
        "login_address": f"198.18.0.{number}",
        "ssh_port": 22,
        "interface": None,
        "speeds": {},
        "down": [],
        "loopback": "lo",
        "addresses": {"docker0": ["172.17.0.1"], f"ens{number}": [f"198.18.0.{number}"]},
        "routes": [("172.17.0.0/16", "docker0", 0), ("198.18.0.0/24", f"ens{number}", 0)],
        "change": f"change{number}",
        "time": 0.0,
        "clock_ahead_s": 0.0,
        "job": None,
        **fields,
    }


def host_check(number=1, **fields):
    return {
        **probe(number),
        "runtime": "docker",
        "image": None,
        "missing_image": None,
        "gpus": [],
        "found_no_gpu": False,
        "nproc": 1,
        "cores": 24,
        "memory_bytes": 512 << 30,
        "free_ports": [1, 2, 3, 4],
        "kinds_in_force": [],
        "kinds_asked": [],
        "mpi_key": None,
        "channel_secret": "secret",
        "notes": [],
        **fields,
    }


def held(kind="tc", value=10**9, **fields):
    return {
        "kind": kind,
        "resource": "eth0",
        "value": value,
        "owner": "me",
        "run": None,
        "confirmed": True,
        "ends": None,
        "verified": True,
        "read_back": value,
        "drift": None,
        **fields,
    }


def sample(at, through=0, elsewhere=0, kind="tc", rate=400 * 10**9, took=0, **fields):
    """A line of samples.jsonl under one limit, with the bytes that went through it and round it so far."""
    reading = held(kind, rate, run="r", adapters=["a"]) | {
        "bytes": through,
        "dropped_bytes": through if kind == "ip" else None,
        "observed_from": at,
        "observed": at + took,
    }
    over_rdma = kind == "mlnx"
    line = {
        "time": at,
        "sent_bytes": 0 if over_rdma else through + elsewhere,
        "received_bytes": 0 if over_rdma else through + elsewhere,
        "rdma_bytes": {"a": through, "b": elsewhere} if over_rdma else {"a": 0, "b": 0},
        "conditions": [reading],
    }
    if at == 0:
        line |= {"run": "r", "user": "me", "shapers": []}
    return line | fields


def traffic(sent_bytes=0, received_bytes=0):
    return {"sent_bytes": sent_bytes, "received_bytes": received_bytes}


def failure(**fields):
    return {
        "rank": 0,
        "exit_code": 1,
        "log": "rank0.log",
        "time": 5.0,
        "tail": "why",
        "out_of_memory": False,
        **fields,
    }


def job_state(**fields):
    return {
        "state": "exited",
        "exit_code": 0,
        "reason": "finished",
        "rebooted": False,
        "started": 1.0,
        "ended": 9.0,
        "step": None,
        "failure": None,
        "preemptible": False,
        "manual": [],
        "timed_out": False,
        "progress": [],
        "notices": [],
        "sighting": None,
        **fields,
    }


def recorded_host(name, **fields):
    return {
        "name": name,
        "connection": {"local": True},
        "clock_offset_s": 0.0,
        "clock_error_s": 0.001,
        "address": "127.0.0.1",
        "interface": "lo",
        "ranks": [0],
        "hostname": name,
        "user": "ada",
        "runtime": "process",
        "image": None,
        "container": None,
        "out": "/nowhere/out",
        "workdir": "/nowhere/work",
        "gpus": [],
        "state": "exited",
        "exit_code": 0,
        "reason": "finished",
        "transport": "socket",
        "versions": None,
        "rdma_bytes": 0,
        "energy_j": None,
        **fields,
    }


def recorded_condition(kind="tc", host="node0", asked=10**9, **fields):
    return {
        "host": host,
        "kind": kind,
        "resource": "eth0",
        "owner": "ada",
        "asked": asked,
        "read_back": asked,
        "measured": None,
        **fields,
    }


def run_result(**fields):
    return {
        "state": "finished",
        "exit_code": 0,
        "failure": None,
        "valid": True,
        "reasons": [],
        "step_ms": None,
        "step_ms_p10": None,
        "step_ms_p90": None,
        "measured_steps": None,
        "slowest_rank": None,
        "steps": 0,
        "global_batch_size": None,
        "samples_per_s": None,
        "gpus_used": 0,
        "clock_mhz": None,
        "energy_j": None,
        "background_samples_per_step": None,
        "backend": None,
        "transport": None,
        "ranks": [],
        **fields,
    }


def run_record(run, hosts, **fields):
    """Its job has only a command: reading a record fills in the rest, as for a playbook's of old."""
    return {
        "format": 1,
        "run": run,
        "created": EPOCH,
        "job": {"command": ["python", "train.py"]},
        "hosts": hosts,
        "inventory": [],
        "versions": {"bpfkit": "1.2", "python": "3.11.2"},
        "code": None,
        "conditions": [],
        "result": None,
        **fields,
    }
