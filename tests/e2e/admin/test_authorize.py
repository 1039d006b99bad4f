import subprocess

import pexpect
import pytest

from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.remote.authorize.password_login import run_with_password, try_key_login
from bpfkit.remote.authorize.ssh_settings import SshSettings
from tests.harness import bpfkit

KEYS = "/home/ada/.ssh/authorized_keys"
NAMES = ("jump", "node1", "node2", "node3")


@pytest.fixture(scope="module")
def locked_lab(make_lab):
    lab = make_lab(3, docker=False, user="ada", password_login=True, jump=True, port=2222)
    yield lab
    lab.down()


@pytest.fixture
def lab(locked_lab):
    for name in NAMES:
        locked_lab.run(name, "rm -rf /home/ada/.ssh; : >/var/log/sshd.log")
    return locked_lab


@pytest.fixture
def authorize(tmp_path):
    def run(inventory, *flags, passwords=(), check=True):
        typed = "".join(f"{password}\n" for password in passwords)
        env = {"SSH_AUTH_SOCK": None}
        return bpfkit("authorize", "-i", inventory, *flags, cwd=tmp_path, env=env, input=typed, check=check)

    return run


def count_in_logs(lab, words):
    return {name: lab.path(name, "/var/log/sshd.log").read_text().count(words) for name in NAMES}


def own_config(lab, folder, *replacements):
    """An inventory whose ssh config is the lab's with changes, behind an Include and a Match."""
    text = lab.ssh_config.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (folder / "included").write_text(text)
    (folder / "config").write_text(
        f"Match final all\n    ForwardAgent no\nHost *\nInclude {folder}/included\n"
    )
    inventory = lab.inventory.read_text().replace(str(lab.ssh_config), str(folder / "config"))
    (folder / "hosts.yml").write_text(inventory)
    return folder / "hosts.yml"


def test_one_password_opens_the_jump_host_and_all_behind_it(lab, authorize, tmp_path):
    lab.run("node2", f"install -do ada /home/ada/.ssh; printf '# mine' >{KEYS}; chown ada {KEYS}")
    key = lab.key.with_suffix(".pub").read_text()
    assert "authorized_keys" in authorize(lab.inventory, "--dry-run").stdout
    assert not lab.path("jump", KEYS).exists()

    done = authorize(lab.inventory, passwords=[lab.password])
    assert done.stdout == f"jump, node1, node2, node3: installed {lab.key}.pub\n"
    assert done.stderr == "password of ada on jump: \n"
    assert bpfkit("exec", "-i", lab.inventory, "whoami", cwd=tmp_path).stdout.endswith("node3 ---\nada\n")

    assert [host["changed"] for host in authorize(lab.inventory, "--json").json["hosts"]] == [False] * 4
    assert [lab.path(name, KEYS).read_text() for name in NAMES] == [key, key, f"# mine\n{key}", key]
    assert lab.path("node1", KEYS).stat().st_mode & 0o777 == 0o600


def test_a_wrong_password_is_tried_once_on_one_host(lab, authorize):
    authorize(lab.inventory, "-l", "node3", passwords=[lab.password])
    done = authorize(lab.inventory, passwords=["wrong"], check=False)
    assert done.returncode == 1 and "node1: it refused the password" in done.stderr
    assert count_in_logs(lab, "Failed password") == {"jump": 0, "node1": 1, "node2": 0, "node3": 0}


def test_a_jump_host_with_a_password_of_its_own(lab, authorize):
    shadow = lab.path("jump", "/etc/shadow")
    before = shadow.read_text()
    other = subprocess.check_output(["openssl", "passwd", "-6", "other"], text=True).strip()
    shadow.write_text(f"ada:{other}:::::::\n")
    try:
        done = authorize(lab.inventory, passwords=["other", lab.password])
    finally:
        shadow.write_text(before)
    assert done.stderr.splitlines() == ["password of ada on jump: ", "password of ada on node1: "]


def test_no_password_goes_to_a_host_whose_key_is_unknown_or_changed(lab, authorize, tmp_path):
    known = tmp_path / "known_hosts"
    inventory = own_config(lab, tmp_path, (f"{lab.dir}/known_hosts", str(known)))
    not_its_key = lab.key.with_suffix(".pub").read_text()
    known.write_text(f"[{lab.host('node2').address}]:2222 {not_its_key}")
    unknown = authorize(inventory, passwords=[lab.password], check=False)
    assert unknown.returncode == 1 and "jump: its host key is not known" in unknown.stderr
    changed = authorize(inventory, "--accept-new", passwords=[lab.password], check=False)
    assert changed.returncode == 1 and "node2: its host key has changed" in changed.stderr
    assert count_in_logs(lab, "Accepted password") == {"jump": 1, "node1": 1, "node2": 0, "node3": 1}


def test_fabric_accepts_only_the_key_that_openssh_saw(lab):
    jump = Host(name="jump", ssh_args=("-F", str(lab.ssh_config)))
    login = try_key_login(jump)._replace(fingerprint="SHA256:another")
    with pytest.raises(Problem, match="another host key"):
        run_with_password(SshSettings(jump), login, lab.password, "true")
    assert not any(count_in_logs(lab, " password for").values())


def test_a_newcomer_with_no_key_and_no_known_host_on_a_terminal(lab, authorize, in_terminal, tmp_path):
    inventory = own_config(
        lab,
        tmp_path,
        (str(lab.key), str(tmp_path / "ssh/key")),
        (f"{lab.dir}/known_hosts", str(tmp_path / "known_hosts")),
        ("StrictHostKeyChecking yes", "StrictHostKeyChecking ask"),
    )
    terminal = in_terminal("authorize", "-i", inventory, "-l", "node1")
    questions = ["continue connecting", "no passphrase?", "password of ada on jump", "continue connecting"]
    for question, answer in zip(questions, ["yes", "y", lab.password, "yes"], strict=True):
        terminal.expect_exact(question)
        terminal.sendline(answer)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    assert lab.path("node1", KEYS).read_text() == (tmp_path / "ssh/key.pub").read_text()


def test_a_key_is_made_only_when_asked_for(lab, authorize, tmp_path):
    inventory = own_config(lab, tmp_path, (str(lab.key), str(tmp_path / "key")))
    refused = authorize(inventory, passwords=[lab.password], check=False)
    assert refused.returncode == 2 and "--new-key" in refused.stderr and not (tmp_path / "key").exists()
    assert authorize(inventory, "--key", inventory, check=False).returncode == 2


def test_two_hops_and_a_second_key(lab, authorize, tmp_path):
    address = lab.host("node2").address
    lab.run("node2", "sed -i /AllowUsers/d /etc/ssh/sshd_config; kill -HUP $(cat /run/sshd.pid)")
    hops = (f"{address}\n    ProxyJump jump", f"{address}\n    ProxyJump jump,ada@node1:2222")
    inventory = own_config(lab, tmp_path, hops)
    done = authorize(inventory, "-l", "node2", "--json", passwords=[lab.password])
    assert [host["host"] for host in done.json["hosts"]] == ["jump", "ada@node1:2222", "node2"]

    subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", tmp_path / "second"], check=True)
    for changed in (True, False):
        again = authorize(inventory, "-l", "node2", "--json", "--key", tmp_path / "second")
        assert again.json["hosts"][-1]["changed"] == changed
    assert len(lab.path("node2", KEYS).read_text().splitlines()) == 2


def test_a_shared_home_gets_the_key_once(make_lab, authorize):
    lab = make_lab(3, docker=False, user="ada", password_login=True, shared_home=True)
    authorize(lab.inventory, passwords=[lab.password])
    lines = lab.path("node3", KEYS).read_text().splitlines()
    logins = [
        lab.path(host.name, "/var/log/sshd.log").read_text().count("Accepted password") for host in lab.hosts
    ]
    lab.down()
    assert (len(lines), logins) == (1, [1, 0, 0])
