"""The first round of every change: what the other hosts need to know about this one."""

from __future__ import annotations

import os
import sys
import time

from bpfkit.host import network
from bpfkit.host.base import Json, caller_uid, user_name


def probe(request: Json) -> Json:
    login = sys.argv[1].split()  # $SSH_CONNECTION, which sudo would have dropped from the environment
    return {
        "name": request["host"]["name"],
        "hostname": os.uname().nodename,
        "user": user_name(caller_uid()),
        "uid": caller_uid(),
        "login_address": login[2].partition("%")[0] if login else None,
        "ssh_port": int(login[3]) if login else None,
        "interface": request["host"].get("interface"),
        "loopback": "lo0" if sys.platform == "darwin" else "lo",
        "change": os.urandom(8).hex(),  # names the change that follows, so that it can be undone unseen
        "time": time.time(),
        **network.addresses_and_routes(),
    }


def read_clock(request: Json) -> Json:
    return {"time": time.time()}
