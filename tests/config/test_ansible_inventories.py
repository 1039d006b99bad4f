"""The inventories that go through Ansible itself. Each start of it is costly, so each test covers a lot."""

import json
import os
import random
import shlex
import subprocess
import sys

import pytest
import yaml

from bpfkit.config.host import Host, Mount, Slots
from bpfkit.config.inventory import load_inventory
from bpfkit.config.inventory.ansible import ask_ansible, read_ansible
from bpfkit.config.inventory.checks import Tree
from bpfkit.config.inventory.files import read_file
from bpfkit.config.inventory.listing import combine
from bpfkit.config.inventory.variables import host_from
from bpfkit.config.project import load_project
from bpfkit.errors import InputError

# "s3cret", under the password "open".
VAULTED = """
$ANSIBLE_VAULT;1.1;AES256
35653437356430306634303538353937393739376230306664316363353762626562663465373434
3938306466303663313730633337313363323666633732610a353837323033323361333361303038
34366566396665363966643061376662326137383837616638643634353435373333373735376464
6236313238393464380a353237663935363533346230393536613730313833613664306630326363
3362
"""


def load(*paths):
    return load_inventory(load_project(), [str(path) for path in paths])


def test_variables_templates_vaults_and_scripts(tmp_path, write, capfd):
    write("ansible.cfg", f"[defaults]\nremote_user = me\nvault_password_file = {write('password', 'open')}")
    write("group_vars/all.yml", "bpfkit_image: not-beside-the-inventory")
    windows = write("site/hosts", "[my-gpus]\ngpu[a:a]:2222 bpfkit_gpus=0,1\n", "utf-8-sig", "\r\n")
    variables = """
        ansible_ssh_private_key_file: "{{ inventory_dir }}/key"
        ansible_ssh_common_args: -o 'ProxyCommand=ssh -W %h:%p gate'
        ansible_python_interpreter: auto_silent
        bpfkit_mounts: ["/scratch/{{ inventory_hostname }}:/s:ro"]
        bpfkit_env: {RAW: !unsafe "{{ 1+1 }}", PORT: "{{ hostvars['gpua'].ansible_port }}"}
        bpfkit_slots: {gpus: 2, memory: 1G}
        unrelated: "{{ undefined_and_unused }}"
    """
    write("site/group_vars/my-gpus.yml", variables, "utf-8-sig", "\r\n")
    write("site/host_vars/gpua.yml", "ansible_become_password: !vault |" + VAULTED.replace("\n", "\n  "))
    listed = {"cloud": {"hosts": ["vm"]}, "_meta": {"hostvars": {"vm": {"ansible_connection": "local"}}}}
    script = write("cloud/list", f"#!/bin/sh\necho noise >&2\necho {shlex.quote(json.dumps(listed))}\n")
    script.chmod(0o755)
    plugin = write(
        "cloud/made.yml", "plugin: ansible.builtin.generator\nhosts: {name: 'w{{ n }}'}\nlayers: {n: ['1']}"
    )

    inventory = load(windows, script, plugin)

    assert inventory.hosts == (
        Host(
            name="gpua",
            user="me",
            port=2222,
            ssh_args=("-i", f"{tmp_path}/site/key", "-o", "ProxyCommand=ssh -W %h:%p gate"),
            sudo_password="s3cret",
            gpus=(0, 1),
            mounts=(Mount("/scratch/gpua", "/s", True),),
            env={"RAW": "{{ 1+1 }}", "PORT": "2222"},
            slots=Slots(2, memory_bytes=1 << 30),
        ),
        Host(name="vm", user="me", local=True),
        Host(name="w1", user="me"),
    )
    assert inventory.ansible_sources == (str(script), str(plugin))
    assert capfd.readouterr() == ("", "")


def test_a_problem_names_its_host_or_its_line(write):
    write("host_vars/typo.yml", "# mine\nbpfkit_imag: x")
    write("host_vars/locked.yml", "ansible_become_password: !vault |" + VAULTED.replace("\n", "\n  "))
    listing = read_ansible([read_file(write("hosts", "typo\nlocked\nblank ansible_user='{{ nobody }}'"))])
    expected = [
        r"^host_vars/typo.yml:2: bpfkit_imag: unknown variable. Did you mean 'bpfkit_image'",
        r"^hosts: locked: ansible_become_password: .*Set ANSIBLE_VAULT_PASSWORD_FILE",
        r"^hosts: blank: ansible_user: .*'nobody' is undefined",
    ]
    for entry, says in zip(listing.entries, expected, strict=True):
        with pytest.raises(InputError, match=says):
            host_from(entry)


def test_a_script_that_fails(write):
    script = write("list", "#!/bin/sh\necho token expired >&2\nexit 3\n")
    script.chmod(0o755)
    with pytest.raises(
        InputError, match=r"^list: Ansible cannot read this inventory: .*(token expired|--list)"
    ):
        load(script)


def test_a_static_inventory_starts_no_ansible(write):
    write("hosts.yml", "all:\n  hosts:\n    gpu[1:32]: {ansible_user: me}")
    code = """if True:
        import sys
        from bpfkit.config.inventory import load_inventory
        from bpfkit.config.project import load_project
        sys.executable = "/no/python/to/start"
        assert len(load_inventory(load_project(), ["hosts.yml"]).hosts) == 32
        assert not {"ansible", "jinja2"} & sys.modules.keys()
    """
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=env, check=False).returncode == 0


CHOICES = {
    "ansible_user": ["a", "b", "c", 1000],
    "ansible_ssh_user": ["d"],
    "ansible_port": [22, "2222", None],
    "ansible_become_password": ["p w#", "no", 1.5],
    "ansible_ssh_common_args": ["-J gate", "-F 'a b'"],
    "bpfkit_gpus": ["0,1", [2, 3], "0-3", 1, "all"],
    "bpfkit_env": [{"A": 1}, {"B": "010", "C": "no"}],
    "bpfkit_mounts": [["/a:ro"], "/b"],
    "bpfkit_slots": [4, {"gpus": 2, "cpus": 0.5}],
}


def random_groups(rng, prefix):
    """Groups in any order, with several parents and shared hosts, so that precedence matters."""

    def variables():
        return {name: rng.choice(CHOICES[name]) for name in rng.sample(sorted(CHOICES), rng.randrange(4))}

    names = [f"{prefix}{letter}" for letter in rng.sample("abcdeF", 5)]
    patterns = [f"{prefix}-{host}" for host in ("1", "2", "[1:3]", "[08:10].lab")]
    groups = [
        (
            name,
            {
                "vars": variables(),
                "hosts": {pattern: variables() for pattern in rng.sample(patterns, rng.randrange(3))},
                "children": {child: None for child in names[index + 1 :] if rng.random() < 0.35},
            },
        )
        for index, name in enumerate(names)
    ]
    return {name: dict(rng.sample(sorted(body.items()), 3)) for name, body in rng.sample(groups, 5)}


def as_ini(groups):
    def typed(value):
        return value if value in ("0,1", "0-3", "-J gate", "a") else repr(value)

    lines = []
    for name, body in groups.items():
        lines += [f"[{name}:children]", *body["children"], f"[{name}:vars]"]
        lines += [f"{key} = {typed(value)}" for key, value in body["vars"].items()]
        lines += [f"[{name}]"]
        for pattern, variables in body["hosts"].items():
            lines.append(" ".join([pattern, *(shlex.quote(f"{k}={typed(v)}") for k, v in variables.items())]))
    return "\n".join(lines)


def test_static_inventories_read_as_ansible_reads_them(write, monkeypatch):
    rng = random.Random(0)
    sources = []
    for index in range(40):
        groups = random_groups(rng, f"i{index}")
        if index % 2:
            text = as_ini(groups) + "\n[all:vars]\nansible_user=everyone\n"
        else:
            top = {"vars": {"ansible_user": "everyone"}}
            nested = {"all": {**top, "children": groups}} if index % 4 else {**groups, "all": top}
            text = yaml.safe_dump(nested, sort_keys=False)
        sources.append(read_file(write(f"hosts{index}", text)))

    theirs = ask_ansible(sources, Tree())
    monkeypatch.delattr("bpfkit.config.inventory.ansible.ask_ansible")
    ours = combine(read_ansible([source]) for source in sources)

    assert len(ours.entries) > 150
    assert list(map(host_from, ours.entries)) == list(map(host_from, theirs.entries))
    assert ours.groups == theirs.groups
