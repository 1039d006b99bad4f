"""Made-up secrets in many forms, a job that proves it got them, and the searches for them."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

MARK = "MadeUp"

VARIABLES = {
    "HF_TOKEN": f"{MARK}01",
    "PGPASSWORD": f"{MARK}02",
    "DB": f"{MARK}03",
    "STORAGE": f"AccountName=a;AccountKey={MARK}04",
    "ALERTS": f"https://localhost/services/T0/{MARK}05",
    "DATA_URL": f"https://localhost/d?sig={MARK}06",
    "OTEL_HEADERS": f"Authorization=Bearer {MARK}07",
    "https_proxy": f"http://me:{MARK}08@localhost:1",
    "DOCKER_PASSWORD": f"{MARK}09 'quoted' $x",
    "DEPLOY": f"first line\n{MARK}10",
    "NCCL_AUTH_TOKEN": f"{MARK}11",
}
ARGUMENTS = [
    ["--api-key", f"{MARK}12"],
    [f"--wandb.api_key={MARK}13"],
    ["--wandb.api_key", f"{MARK}14"],
    ["-token", f"{MARK}15"],
    ["--accessToken", f"{MARK}16"],
    [f"+hub.token={MARK}17"],
    ["WANDB.API_KEY", f"{MARK}18"],
    ["--config", f'{{"lr": 1, "api_key": "{MARK}19"}}'],
    ["--config", f"{{password: {MARK}20}}"],
    [f"--password=two {MARK}21"],
    [f"postgres://me:{MARK}22@localhost/db"],
    [f"https://localhost/d?part=1&token={MARK}23"],
    [f"https://localhost/d?X-Amz-Credential={MARK}24&X-Amz-Signature={MARK}25"],
    ["-H", f"Authorization: Bearer {MARK}26"],
    ["-H", f"X-Api-Key: {MARK}27"],
    ["--user", f"me:{MARK}28"],
    [f"https://localhost/api/webhooks/1/{MARK}29"],
    [f"hf_{MARK}30{'a' * 26}"],
    [f"ghp_{MARK}31{'a' * 28}"],
    [f"sk-proj-{MARK}32{'a' * 20}"],
    [f"eyJhbGciOiJub25lIn0.{MARK}33aaaa.aaaa"],
    [f"-----BEGIN PRIVATE KEY-----\n{MARK}34\n-----END PRIVATE KEY-----"],
]
FILES = dict.fromkeys((".env", "id_rsa", ".git-credentials"), f"{MARK}35")

JOB = f"""
    import hashlib, json, os, sys, time
    got = json.dumps([[os.environ[name] for name in {list(VARIABLES)}], sys.argv[1:]])
    print("got", hashlib.sha256(got.encode()).hexdigest(), flush=True)
    time.sleep(1)
"""
_WORDS = [word for form in ARGUMENTS for word in form]
FLAGS = [*(f"--env={name}={value}" for name, value in VARIABLES.items()), "--", "python", "job.py", *_WORDS]
PROOF = "got " + hashlib.sha256(json.dumps([list(VARIABLES.values()), _WORDS]).encode()).hexdigest()


@contextmanager
def watching(lab):
    """Gather the hosts' process lists as a user with no rights sees them. It is filled after the block."""
    stop, lines = f"/tmp/stop-{os.urandom(4).hex()}", []
    script = (
        "setpriv --reuid=65534 --regid=65534 --clear-groups sh -c "
        f"'until [ -e {stop} ]; do ps -eww -o args; sleep .1; done' | sort -u; rm {stop}"
    )
    with ThreadPoolExecutor() as pool:
        watchers = [pool.submit(lab.run, host.name, script) for host in lab.hosts]
        try:
            yield lines
        finally:
            for host in lab.hosts:
                lab.run(host.name, f"touch {stop}")
    lines += (line for watcher in watchers for line in watcher.result().stdout.splitlines())


def files_with_secrets(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if MARK.encode() in path.read_bytes()]


def processes_with_secrets(lines):
    """Leave out the job itself, whose own arguments are the one thing that bpfkit cannot hide."""
    own = [line for line in lines if line.startswith(f"python job.py {_WORDS[0]} {_WORDS[1]}")]
    assert own
    return [line for line in lines if MARK in line and line not in own]
