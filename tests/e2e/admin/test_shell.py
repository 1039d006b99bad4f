import json

import pexpect

from tests.harness import eventually

PROMPT = r"\$ $"


def leftovers(lab):
    return lab.run("node2", "docker ps -aq; ls /var/tmp/bpfkit-*/runs | grep shell-", check=False).stdout


def test_a_shell_has_the_jobs_user_mounts_variables_and_code(
    on_shared_hosts, in_terminal, shared_hosts, tmp_path
):
    shared_hosts.run("node2", "mkdir -p /srv/data && echo mounted >/srv/data/file")
    (tmp_path / "train.py").write_text("import bpfkit, os; print('code', os.environ['MINE'], os.isatty(0))")
    terminal = in_terminal(
        "shell", "node2", "-v", "/srv/data:/data", "-e", "MINE=it's $mine", "--workdir", "."
    )
    terminal.expect(PROMPT)
    terminal.sendline("sleep 614")
    eventually(lambda: shared_hosts.run("node2", "pgrep -xf 'sleep 614'", check=False).stdout)
    terminal.sendintr()
    terminal.expect(PROMPT)
    terminal.sendline("echo $(id -un) $(hostname) $(cat /data/file) /.dockerenv*; python train.py; exit 5")
    terminal.expect_exact("ada node2 mounted /.dockerenv")
    terminal.expect_exact("code it's $mine True")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 5
    assert not leftovers(shared_hosts) and not (tmp_path / "runs").exists()


def test_a_lost_terminal_leaves_no_container(on_shared_hosts, in_terminal, shared_hosts):
    terminal = in_terminal("shell", "node2")
    terminal.expect(PROMPT)
    assert leftovers(shared_hosts)
    terminal.close(force=True)
    eventually(lambda: not leftovers(shared_hosts))


def test_a_shell_gets_the_jobs_gpus(on_shared_hosts, shared_hosts):
    state = shared_hosts.path("node1", "/tmp/nvidia-smi.json")
    state.write_text(json.dumps({"gpus": [{}, {}, {}]}))
    state.chmod(0o666)
    try:
        (command,) = on_shared_hosts("shell", "--gpus", "0,2", "--dry-run", "--json").json["commands"]
        plain = on_shared_hosts(
            "shell", "--gpus", "0,2", "--runtime", "process", input="echo $CUDA_VISIBLE_DEVICES\n"
        )
    finally:
        state.unlink()
    assert '--gpus="device=0,2"' in command
    assert plain.stdout == "0,2\n"


def test_a_misspelt_host_is_refused(on_shared_hosts):
    refused = on_shared_hosts("shell", "nod2", check=False)
    assert refused.returncode == 2 and "node2" in refused.stderr
