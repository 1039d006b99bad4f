import grp
import hashlib
import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bpfkit.config.job import Job
from bpfkit.errors import InputError
from bpfkit.sched.queue import sockets
from bpfkit.sched.queue.client import Parcel
from bpfkit.sched.queue.submission import CodeFile, Submission

ALICE, BOB, OUTSIDER = 61001, 61002, 61003
# Imports first, as another user may not be able to read this checkout.
AS_SOMEBODY = """
import json, os, sys, pathlib, encodings.idna
from bpfkit.errors import BpfkitError
from bpfkit.sched.queue.client import Client
folder, uid, gid, verb, fields = json.loads(sys.argv[1])
os.setgroups([]), os.setgid(gid), os.setuid(uid)
try:
    print(json.dumps(Client(pathlib.Path(folder)).ask(verb, **fields)))
except BpfkitError as error:
    print(json.dumps({"error": str(error)}))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be several users")
def test_the_kernel_says_who_submitted_and_who_may_cancel(serve):
    group = next(group for group in grp.getgrall() if group.gr_gid)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        queue = serve("--slots", 1, "--group", group.gr_name, folder=Path(folder))

        def ask(uid, verb, **fields):
            request = json.dumps([folder, uid, OUTSIDER if uid == OUTSIDER else group.gr_gid, verb, fields])
            return json.loads(subprocess.check_output([sys.executable, "-c", AS_SOMEBODY, request]))

        def submit(uid, job=(), **wishes):
            return ask(uid, "submit", submission={"job": {"command": ["true"], **dict(job)}, **wishes})

        assert stat.S_IMODE((queue.folder / "queue.sock").stat().st_mode) == 0o660
        queue.client.ask("drain", hosts=["localhost"])
        first, second = submit(ALICE), submit(ALICE)
        assert str(ALICE) in first["user"]
        assert "only they and the account that serves" in ask(BOB, "cancel", ids=[first["id"]])["error"]
        assert "may not use the queue" in ask(OUTSIDER, "ls")["error"]
        assert "only the account that serves" in ask(BOB, "join", hosts=["localhost"])["error"]
        assert "only the account that serves" in ask(BOB, "drain", hosts=["localhost"])["error"]
        assert "priority" in submit(BOB, priority=1)["error"]
        assert "may mount /etc" in submit(BOB, {"mounts": [{"source": "/etc", "target": "/x"}]})["error"]
        assert [job["state"] for job in ask(BOB, "ls")["jobs"]] == ["waiting", "waiting"]
        assert ask(ALICE, "cancel", ids=[first["id"]])["jobs"][0]["state"] == "cancelled"
        assert queue.client.ask("cancel", ids=[second["id"]])["jobs"][0]["state"] == "cancelled"
        queue.kill()


def test_the_server_checks_what_a_home_made_client_sends(serve, tmp_path):
    queue = serve("--slots", 1)
    job, digest = {"command": ["true"]}, hashlib.sha256(b"1234").hexdigest()
    file = {"digest": digest, "size": 4}
    refused = [
        ({"submission": {"job": {**job, "before": "tasks.yml"}}}, "Ansible tasks"),
        ({"submission": {"job": {**job, "after": "tasks.yml"}}}, "Ansible tasks"),
        ({"submission": {"job": {**job, "bandwidth_bps": 10**6}}}, "unknown field `bandwidth_bps`"),
        ({"submission": {"job": {**job, "timeout_s": -1}}}, "not a time limit"),
        ({"submission": {"job": {**job, "wishes": {"gpu_clock": {"common": 900}}}}}, "for an experiment"),
        ({"submission": {"job": {**job, "workdir": str(tmp_path)}}}, "cannot carry `workdir`"),
        ({"submission": {"job": {**job, "install": {"requirements": "r.txt"}}}}, "cannot carry `install`"),
        ({"submission": {"job": {**job, "runtime": "docker"}}}, "the queue uses process"),
        ({"submission": {"job": {**job, "image": "--help"}}}, "not an image"),
        ({"submission": {"job": {**job, "env": {"A B": ""}}}}, "not a variable"),
        ({"submission": {"job": {"command": []}}}, "empty"),
        ({"submission": {"job": job, "inventory": "hosts.yml"}}, "unknown field `inventory`"),
        ({"submission": {"job": job, "policy": "mine.py:Mine"}}, "unknown field `policy`"),
        ({"submission": {"job": job}, "user": "somebody"}, "unknown field `user`"),
        ({"submission": {"job": job, "gpus": 0}}, "gpus"),
        ({"submission": {"job": job}, "files": {"../x": file}}, "own folder"),
        ({"submission": {"job": job}, "files": {f"{tmp_path}/x": file}}, "own folder"),
        ({"submission": {"job": job}, "files": {"a": {"link": str(tmp_path)}, "a/x": file}}, "own folder"),
        ({"submission": {"job": job}, "files": {"x": {"digest": "../queue.db"}}}, "digest"),
        ({"submission": {"job": job}, "files": {"x": {**file, "size": 1 << 40}}}, "at most"),
    ]
    for fields, words in refused:
        with pytest.raises(InputError, match=words):
            queue.client.ask("submit", **fields)
    (tmp_path / "other").write_text("4321")
    parcel = Parcel(
        Submission(job=Job(command=("true",))), {"x": CodeFile(**file)}, [(tmp_path / "other", 4)]
    )
    with pytest.raises(InputError, match="x changed while"):
        queue.client.submit(parcel)

    for line, words in [(b"hello\n", "not a message"), (b'{"verb": "ls", "version": 1}\n', "version 1")]:
        with socket.socket(socket.AF_UNIX) as connection, sockets.address_in(queue.folder) as address:
            connection.connect(address)
            connection.sendall(line)
            assert words in connection.recv(4096).decode()
    assert queue.client.ask("ls")["jobs"] == []
    assert not list((queue.folder / "code").iterdir())
