import json

import pytest

from tests.harness import bpfkit, eventually, spawn


def is_running(lab, pattern):
    return any(lab.run(host.name, f"pgrep -xf '{pattern}'", check=False).stdout for host in lab.hosts)


def test_equal_output_is_folded_and_different_output_is_not(on_shared_hosts):
    assert on_shared_hosts("exec", "--", "id", "-un").stdout == "--- node1, node2 ---\nada\n"
    assert (
        on_shared_hosts("exec", "hostname | tr a-z A-Z").stdout
        == "--- node1 ---\nNODE1\n--- node2 ---\nNODE2\n"
    )
    assert on_shared_hosts("exec", "-l", "node2", "--", "printf", "bare").stdout == "bare"


def test_words_arrive_as_typed(on_shared_hosts):
    words = ["two words", "it's", '"q"', "$HOME", "", "a\nb", "{{ 1+1 }}", "--json", "é"]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    hosts = on_shared_hosts("exec", "--json", "--", "python3", "-c", show, *words).json["hosts"]
    assert [json.loads(host["stdout"]) for host in hosts] == [words, words]


def test_a_failure_on_one_host_is_named_with_its_code(on_shared_hosts):
    done = on_shared_hosts(
        "exec", "echo out; [ $(hostname) = node1 ] || { echo why >&2; exit 7; }", check=False
    )
    assert done.returncode == 1
    assert done.stderr == "why\nerror: node2: exit code 7\n"
    assert done.stdout.count("out") == 2


def test_sudo_asks_once_and_a_dry_run_does_nothing(on_shared_hosts, shared_hosts):
    done = on_shared_hosts("exec", "--sudo", "--", "id", "-un", input=f"{shared_hosts.password}\n")
    assert done.stdout == "--- node1, node2 ---\nroot\n" and done.stderr.count("password") == 1
    assert "sudo touch /tmp/dry" in on_shared_hosts("exec", "--sudo", "--dry-run", "touch", "/tmp/dry").stdout
    assert not shared_hosts.path("node1", "/tmp/dry").exists()


def test_a_time_limit_kills_the_command_and_keeps_its_output(on_shared_hosts, shared_hosts):
    done = on_shared_hosts(
        "exec", "--json", "--timeout", "2s", "echo so far; setsid sleep 611 & sleep 611", check=False
    )
    assert done.returncode == 1
    assert [(host["exit_code"], host["stdout"]) for host in done.json["hosts"]] == [(124, "so far\n")] * 2
    eventually(lambda: not is_running(shared_hosts, "sleep 611"))


def test_streamed_lines_come_at_once_and_ctrl_c_ends_the_command(on_shared_hosts, shared_hosts, tmp_path):
    with spawn("exec", "--stream", "echo up; sleep 612", cwd=tmp_path) as running:
        assert {running.stdout.readline(), running.stdout.readline()} == {"node1 | up\n", "node2 | up\n"}
        running.signal_group()
        assert running.finish().returncode == 130
    eventually(lambda: not is_running(shared_hosts, "sleep 612"))


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_exec_inside_a_run(on_shared_hosts, shared_hosts, runtime):
    run = on_shared_hosts(
        "start", "--json", "--runtime", runtime, "-e", "MINE=yes", "--", "sleep", "600"
    ).json["run"]
    try:
        inside = on_shared_hosts(
            "exec", "--run", "--", "echo $BPFKIT_RUN $MINE; ls /.dockerenv 2>&- || true"
        ).stdout
        assert inside.split("\n", 1)[1].split() == [run, "yes", *["/.dockerenv"] * (runtime == "docker")]
        assert (
            on_shared_hosts("exec", "--run", run, "--timeout", "1", "sleep", "613", check=False).returncode
            == 1
        )
        eventually(lambda: not is_running(shared_hosts, "sleep 613"))
        assert (
            on_shared_hosts("shell", "--run", run, "node2", input="hostname; echo $MINE\n").stdout
            == "node2\nyes\n"
        )
    finally:
        on_shared_hosts("stop", "--now")
    ended = on_shared_hosts("exec", "--run", "--", "true", check=False)
    assert ended.returncode == 1 and "is not running" in ended.stderr


def test_on_this_machine_endless_output_and_daemons_do_not_hold_it_up(tmp_path):
    flood = bpfkit("exec", "yes", cwd=tmp_path, check=False)
    assert flood.returncode == 1 and "--stream" in flood.stderr
    waits_for_the_test = "(until [ -e done ]; do sleep 0.1; done) & printf 'left \\377'"
    assert bpfkit("exec", waits_for_the_test, cwd=tmp_path).stdout == "left \ufffd"
    (tmp_path / "done").touch()
