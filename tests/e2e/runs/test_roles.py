"""Roles in Docker over SSH. tests/e2e/test_roles.py has their other cases."""

from tests.harness import eventually

ROLES = """
    command: python client.py
    roles:
      files:
        hosts: node1
        command: python -m http.server --bind {files.address} {files.port}
        ready: port
    env:
      URL: http://{files.endpoint}/client.py
"""
CLIENT = """
    import os, time, urllib.request, bpfkit
    for _ in bpfkit.steps(range(20)):
        urllib.request.urlopen(os.environ["URL"]).read()
        time.sleep(0.05)
"""


def test_a_host_without_ranks_serves_and_ends_with_no_controller(on_lab):
    on_lab.write("bpfkit.yml", ROLES)
    on_lab.write("client.py", CLIENT)
    assert "node1: files on" in on_lab("start").stderr
    eventually(lambda: all((on_lab.out(host) / "exit.json").exists() for host in ("node1", "node2")))

    assert on_lab("status").stdout.count("finished") == 2
    assert on_lab("logs").stdout.count("node1 files | ") >= 20
    on_lab("collect")
    record = on_lab.record()
    assert [host["ranks"] for host in record["hosts"]] == [[], [0]]
    assert (record["result"]["valid"], record["result"]["steps"]) == (True, 20)
