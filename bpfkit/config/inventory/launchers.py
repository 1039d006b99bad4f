"""The cluster files of bpf_launcher (cfg.json) and DeepPool (clusterConfig.json)."""

from dataclasses import replace

from bpfkit.common.spelling import closest
from bpfkit.config.inventory.hostlist import read_hosts
from bpfkit.config.inventory.listing import Listing
from bpfkit.config.value import Value


def read_bpf_launcher(document: Value) -> Listing:
    shared = _variables(document, {"visible_device": "bpfkit_gpus", "username": "ansible_user"})
    return read_hosts(_required(document, "host").items(), shared)


def read_deeppool(document: Value) -> Listing:
    listing = Listing([])
    for server in _required(document, "serverList").items():
        names = {
            "userId": "ansible_user",
            "sshKeyPath": "ansible_private_key_file",
            "deviceList": "bpfkit_gpus",
        }
        variables = _variables(server, names)
        if devices := variables.get("bpfkit_gpus"):
            indexes = [_required(device, "device") for device in devices.items()]
            variables["bpfkit_gpus"] = replace(devices, data=indexes)
        listing.entries += read_hosts([_required(server, "addr")], variables).entries
    return listing


def _required(parent: Value, key: str) -> Value:
    if key not in (entries := parent.mapping()):
        likely = closest(key, entries)
        parent.fail(f"{key!r} is missing" + (f". Is {likely!r} a misspelling of it?" if likely else ""))
    return entries[key]


def _variables(parent: Value, names: dict[str, str]) -> dict[str, Value]:
    """Other keys belong to those tools and are passed over, unless they look like a slip."""
    entries = parent.mapping()
    for key, value in entries.items():
        if key not in names and (likely := closest(key, names.keys() - entries.keys(), cutoff=0.8)):
            value.fail(f"unknown key. Did you mean {likely!r}?")
    return {name: entries[key] for key, name in names.items() if key in entries and entries[key].data != ""}
