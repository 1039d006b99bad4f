import json
import re
from pathlib import Path

import pytest

from bpfkit.config.host import THIS_MACHINE, Host
from bpfkit.config.inventory import load_inventory
from bpfkit.config.inventory.variables import VARIABLES
from bpfkit.config.project import load_project
from bpfkit.errors import InputError

ROOT = Path(__file__).parents[2]


def hosts_of(*files, **options):
    return load_inventory(load_project(), [str(file) for file in files], **options).hosts


def names_of(*files, **options):
    return " ".join(host.name for host in hosts_of(*files, **options))


def test_the_order_of_sources(write, monkeypatch):
    assert load_inventory(load_project()) is THIS_MACHINE
    write("bpfkit.yml", "hosts: [key1, 'key[2-3]']")
    assert names_of() == "key1 key2 key3"
    monkeypatch.setenv("BPFKIT_INVENTORY", str(write("one", "variable")))
    assert names_of() == "variable"
    assert names_of(hosts="typed") == "typed"
    assert names_of(write("two", "file"), hosts="typed") == "file"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("z,gpu[10,8-9] a", "z gpu10 gpu8 gpu9 a"),
        ("g[08-10]", "g08 g09 g10"),
        ("g[9:11]", "g9 g10 g11"),
        ("g[1-5/2]", "g1 g3 g5"),
        ("r[2,1]n[1-2]", "r2n1 r2n2 r1n1 r1n2"),
        ("127.0.0.1:[2201-2202]", "127.0.0.1-2201 127.0.0.1-2202"),
        ("slurm,head", "n7 n01 n02 head"),
    ],
)
def test_typed_hosts_keep_their_order(text, names, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n7,n[01-02]")
    assert names_of(hosts=text) == names


def test_users_ports_and_slots():
    assert hosts_of(hosts="me@a:2222,b:4,c:22,me@[::1]:2200,localhost") == (
        Host(name="a", user="me", port=2222),
        Host(name="b", nproc=4),
        Host(name="c", port=22),
        Host(name="::1", user="me", port=2200),
        Host(name="localhost", transport="local"),
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "the value is empty"),
        (",", "names no host"),
        ("a,A", "'A' is listed twice"),
        ("-v", "cannot be a host's name"),
        ("../a", "cannot be a host's name"),
        ("-v@a", "is not allowed here"),
        ("g[1-", "brackets"),
        ("g[4-1]", "upwards"),
        ("g[1-999999999]", "limit of 4096"),
        ("g[1-99][1-99]", "limit of 4096"),
        ("a:b", "is not a host"),
        ("slurm", "SLURM_JOB_NODELIST is not set"),
    ],
)
def test_bad_typed_hosts(text, says):
    with pytest.raises(InputError, match=f"^-H: .*{says}"):
        hosts_of(hosts=text)


SERVERS = [
    {"addr": name, "userId": "me", "sshKeyPath": "/k", "deviceList": [{"port": 11140, "device": 2}]}
    for name in "ba"
]
KINDS = {
    "list": ("# ours\n\n b  # first\na\n", {}),
    "yaml list": ("- b\n- a\n", {}),
    "hostfile": ("b\tslots = 4 max_slots=8\n\na slots=4\n", {"nproc": 4}),
    "ini": ("; ours\n[g]\nb\na\n[g:vars]\nansible_port = 23 # moved\n", {"port": 23}),
    "ini with no heading": ("b bpfkit_gpus=0,1\na bpfkit_gpus=0-1\n", {"gpus": (0, 1)}),
    "yaml": ("---\nall:\n  hosts: {b: , a: }\n  vars: {bpfkit_grace_s: 5}\n", {"grace_s": 5}),
    "cfg.json": (
        json.dumps(
            {"host": ["b", "a"], "visible_device": "0,1", "username": "me", "prompt": "$"}, indent="\t"
        ),
        {"gpus": (0, 1), "user": "me"},
    ),
    "clusterConfig.json": (
        "// ours\n" + json.dumps({"workDir": "~/DeepPool/", "serverList": SERVERS}, indent=2),
        {"gpus": (2,), "user": "me", "ssh_args": ("-i", "/k")},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("text", "fields"), KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_each_kind_of_file_is_known_by_its_content(write, text, fields, encoding, newline):
    path = write("hosts.json", text, encoding, newline)
    assert hosts_of(path) == (Host(name="b", **fields), Host(name="a", **fields))
    assert names_of(path, limit="!b") == "a"


BAD_FILES = {
    "# none yet\n": " no host is listed",
    "all:\n  hosts:\n": " no host is listed",
    "a\r\n\r\nb\r\na\r\n": "4: 'a' is listed twice, first at hosts:1",
    "a slots=1\nb slot=2": "2: unknown key 'slot' in 'b slot=2'. Did you mean 'slots'?",
    "a slots=many": "1: slots: expected a whole number",
    "a 4": "1: '4' is a number, not a host",
    "all:\n  host:\n    a:": "2: all: unknown key 'host'. Did you mean 'hosts'?",
    "all:\n  hosts:\n    - a": "2: all.hosts: Ansible needs a mapping here",
    "all:\n  hosts:\n    a:\n    a:": "4: all.hosts: 'a' is given twice",
    "g:\n hosts:\n  a:\n   bpfkit_dri: /": "4: bpfkit_dri: unknown variable. Did you mean",
    "all:\n  hosts:\n    a: {bpfkit_env: {X: no}}": "3: all.hosts.a.bpfkit_env.X: Ansible would not keep",
    "a ansible_port=0o26": "1: ansible_port: Ansible would not keep",
    "a ansible_hots=b": "1: ansible_hots: unknown variable. Did you mean 'ansible_host'?",
    "a ansible_host=-v": "1: ansible_host: '-v' is not allowed",
    "a ansible_connection=winrm": "1: ansible_connection: unknown value 'winrm'",
    "a bpfkit_mounts=data": "1: bpfkit_mounts: the source in 'data' must start with /",
    "[gpus]\na\n[gpu:vars]\nx=1": "3: there is no group 'gpu'. Did you mean 'gpus'?",
    "[gpus]\ng[1-4]": "2: an Ansible inventory writes a range with a colon",
    "a\n[all:vars]\nansible_ssh_args=-J gate ours": "3: ansible_ssh_args: 'ours' follows no option",
    "[gpus]\na user": "2: expected name=value",
    '{"host": ["a"],\n "visible_devices": "0"}': "2: visible_devices: unknown key. Did you mean",
    '{"serverList": [\n{"address": "a"}]}': "2: serverList[0]: 'addr' is missing",
    "#!/bin/sh\n": " this script is not executable",
}


@pytest.mark.parametrize(("text", "says"), BAD_FILES.items(), ids=BAD_FILES.values())
def test_a_bad_file_is_refused_with_its_line(write, text, says):
    with pytest.raises(InputError, match=f"^{re.escape(f'hosts:{says}')}"):
        hosts_of(write("hosts", text))


def test_a_misspelt_inventory(write):
    write("hosts.yml", "- a")
    write("bpfkit.yml", "\n# where\nhosts: host.yml")
    with pytest.raises(
        InputError, match=r"^bpfkit.yml:2: hosts: host.yml: no such file. Did you mean hosts.yml"
    ):
        hosts_of()
    with pytest.raises(InputError, match="Give the file with -i"):
        hosts_of(hosts="hosts.yml")


def test_several_files_and_which_of_them_ansible_can_read(write):
    files = [write("list", "a"), write("hosts.ini", "[g]\nb", newline="\r\n")]
    inventory = load_inventory(load_project(), [*map(str, files), "c,d"])
    assert [host.name for host in inventory.hosts] == ["a", "b", "c", "d"]
    assert inventory.ansible_sources == (str(files[1]),)


GROUPS = "[old]\ng1\ng2\n[new]\ng3\ng10\n[rack]\ng2\ng3\n[gpus:children]\nold\nnew\n[all]\nhead\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "names"),
    [
        ("g1", "g1"),
        ("g3,old", "g1 g2 g3"),
        ("gpus:!rack", "g1 g10"),
        ("&rack,old", "g2"),
        ("g[2-3]", "g2 g3"),
        ("g1*", "g1 g10"),
        (r"~g\d$", "g1 g2 g3"),
        ("gpus[1:2]", "g2 g3"),
        ("all[-1]", "head"),
        ("ungrouped", "head"),
        ("@chosen", "g2 head"),
    ],
)
def test_limit(write, limit, names):
    write("chosen", "head\ng2  # slow\n")
    assert names_of(write("hosts", GROUPS), limit=limit) == names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "says"),
    [("g1,rak", "Did you mean 'rack'"), ("!hed", "'head'"), ("old,&new", "no host"), ("", "no host")],
)
def test_a_bad_limit(write, limit, says):
    with pytest.raises(InputError, match=says):
        hosts_of(write("hosts", GROUPS), limit=limit)


def test_a_host_that_is_left_out_is_not_checked(write):
    assert names_of(write("hosts", "a\npc ansible_connection=winrm"), limit="a") == "a"


def test_a_setting_for_an_unknown_host_is_refused(write):
    write("bpfkit.yml", "hosts: node[1-2]\nbandwidth: {node2: 1}")
    assert names_of(limit="node1") == names_of(hosts="node1") == "node1"
    with pytest.raises(InputError, match=r"^bpfkit.yml:2: bandwidth: 'node2' is not one of the hosts"):
        hosts_of(write("others", "a"))
    with pytest.raises(InputError, match=r"^--gpus: 'nod1' is not one of the hosts. Did you mean 'node1'"):
        load_inventory(load_project(None, {"gpus": "nod1=0"}), hosts="node1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"), [("hosts.yml", 3), ("hosts.ini", 4), ("hostfile", 3), ("cluster", 4)]
)
def test_the_examples_load(name, count):
    assert len(hosts_of(ROOT / "inventory" / name)) == count


def test_the_reference_names_every_variable():
    page = (ROOT / "docs/reference/hosts.md").read_text()
    assert [name for name in VARIABLES if f"`{name}`" not in page] == []
