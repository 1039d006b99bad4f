"""What only Ansible can resolve. Each start of it is costly, so each test covers a lot."""

import json
import shlex

import pytest

from bpfkit.config.host import Host, Mount, Slots
from bpfkit.config.inventory import load_inventory
from bpfkit.config.inventory.ansible import read_ansible
from bpfkit.config.inventory.files import read_file
from bpfkit.config.inventory.variables import VARIABLES, host_from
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
        Host(name="vm", user="me", transport="local"),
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
        r"^hosts:2: locked: ansible_become_password: .*Set ANSIBLE_VAULT_PASSWORD_FILE",
        r"^hosts:3: blank: ansible_user: .*'nobody' is undefined",
    ]
    for entry, says in zip(listing.entries, expected, strict=True):
        with pytest.raises(InputError, match=says):
            host_from(entry)


@pytest.mark.parametrize("comment", ["   # Bob's disk", " #disk", "# disk", " ; disk"])
def test_a_comment_never_becomes_part_of_a_value(write, comment):
    for name in VARIABLES:
        with pytest.raises(InputError, match=f"^hosts:4: {name}: Ansible would take the comment") as refusal:
            load(write("hosts", f"[g]\na\n[g:vars]\n{name}=/s3cret{comment}\n"))
        assert "s3cret" not in str(refusal.value)


def test_a_comment_is_also_refused_in_a_folder_of_inventories(write):
    text = "[g]\na\n[g:vars]\nbpfkit_dir=/scratch # local disk\n"
    write("site/a.bak", text)
    with pytest.raises(InputError, match=r"^site/racks/one:4: bpfkit_dir: Ansible would take the comment"):
        load(write("site/racks/one", text).parent.parent)


@pytest.mark.parametrize("value", ["s3#cret", "s3cret#", "#s3cret", "'s 3'#cret", "s3#'cret"])
@pytest.mark.parametrize("name", ["ansible_become_password", "another_tools"])
@pytest.mark.parametrize("in_a_folder", [False, True])
def test_a_hash_never_cuts_a_hosts_line_short(write, value, name, in_a_folder):
    file = write("site/hosts", f"[g]\na x='# fine' {name}={value} ansible_user=ada\n")
    with pytest.raises(InputError, match=f"^site/hosts:2: {name}: Ansible would end this value") as refusal:
        load(file.parent if in_a_folder else file)
    assert "cret" not in str(refusal.value)


def test_a_hash_on_a_hosts_line_may_be_quoted_or_start_a_comment(write):
    text = r"""
        a ansible_become_password='pa#ss' # was: ansible_become_password=o#ld
        b ansible_become_password=pa\#ss
        c ansible_become_password="pa#ss"
    """
    assert [host.sudo_password for host in load(write("hosts", text)).hosts] == ["pa#ss"] * 3


def test_a_folders_scripts_and_yaml_are_not_held_to_the_rules_of_ini(write):
    write(
        "site/list", """#!/bin/sh\nexport given=$#\necho '{"g": ["a"], "_meta": {"hostvars": {}}}'\n"""
    ).chmod(0o755)
    folder = write("site/more", "h:\n  hosts:\n    b:\n      note: x=1#2\n").parent
    assert [host.name for host in load(folder).hosts] == ["a", "b"]


def test_a_hash_that_is_no_comment_stays_in_its_value(write):
    text = """
        c ansible_become_password="on #line"  # mine
        [g]
        a
        [h]
        b
        [g:vars]
        ansible_become_password="open # sesame"  # mine
        ansible_ssh_args=-o 'SetEnv=A=b #c'
        another_tools=x # left alone
        [h:vars]
        ansible_become_password=pa#ss;word
    """
    c, a, b = load(write("hosts", text)).hosts
    assert [host.sudo_password for host in (a, b, c)] == ["open # sesame", "pa#ss;word", "on #line"]
    assert a.ssh_args == ("-o", "SetEnv=A=b #c")


def test_a_script_that_fails(write):
    script = write("list", "#!/bin/sh\necho token expired >&2\nexit 3\n")
    script.chmod(0o755)
    with pytest.raises(
        InputError, match=r"^list: Ansible cannot read this inventory: .*(token expired|--list)"
    ):
        load(script)
