import pytest

from bpfkit.host.conditions.iptables import parse_chain
from bpfkit.host.conditions.kinds import KINDS

CONNECTIONS = KINDS["ip_connections"]
SETTING = {"value": 100, "interface": "eth0", "peers": ["198.18.0.2"], "spared_ports": [22]}

# States, as `iptables-save -c` shows them.
FRESH = ":INPUT ACCEPT [0:0]\n"
JUMP = "[0:0] -A INPUT -j BPFKIT-CONNECTIONS\n"
SET = (
    ":INPUT ACCEPT [0:0]\n"
    ":BPFKIT-CONNECTIONS - [0:0]\n"
    "[0:0] -A INPUT -j BPFKIT-CONNECTIONS\n"
    "[0:0] -A BPFKIT-CONNECTIONS -p tcp -m tcp --sport 22 -j RETURN\n"
    "[0:0] -A BPFKIT-CONNECTIONS -p tcp -m tcp --dport 22 -j RETURN\n"
    "[0:0] -A BPFKIT-CONNECTIONS -s 198.18.0.2/32 -p tcp -m tcp --tcp-flags FIN,SYN,RST,ACK SYN "
    "-m hashlimit --hashlimit-above 100/sec --hashlimit-burst 100 --hashlimit-name bpfc64 -j DROP\n"
    "[0:0] -A BPFKIT-CONNECTIONS -s 198.18.0.2/32 -j RETURN\n"
)
OTHER_PEER = SET.replace("198.18.0.2", "198.18.0.3")
UNHOOKED = SET.replace(JUMP, "")

RULES = [
    ":BPFKIT-CONNECTIONS - [0:0]",
    "-A BPFKIT-CONNECTIONS -p tcp --sport 22 -j RETURN",
    "-A BPFKIT-CONNECTIONS -p tcp --dport 22 -j RETURN",
    "-A BPFKIT-CONNECTIONS -s 198.18.0.2 -p tcp --syn -m hashlimit "
    "--hashlimit-above 100/sec --hashlimit-burst 100 --hashlimit-name bpfc64 -j DROP",
    "-A BPFKIT-CONNECTIONS -s 198.18.0.2 -j RETURN",
]
HOOK = "-I INPUT 1 -j BPFKIT-CONNECTIONS"
UNHOOK = "-D INPUT -j BPFKIT-CONNECTIONS"
DELETE = ["-F BPFKIT-CONNECTIONS", "-X BPFKIT-CONNECTIONS"]


def state(saved):
    chain = "BPFKIT-CONNECTIONS"
    return {"iptables": parse_chain(saved, chain), "ip6tables": parse_chain(FRESH, chain)}


def lines_of(commands):
    return [line for command in commands for line in command.stdin.splitlines()]


@pytest.mark.parametrize(
    ("now", "lines"),
    [
        pytest.param(FRESH, ["*filter", *RULES, HOOK, "COMMIT"], id="fresh"),
        pytest.param(SET, [], id="already set"),
        pytest.param(OTHER_PEER, ["*filter", *RULES, UNHOOK, HOOK, "COMMIT"], id="somebody changed a rule"),
        pytest.param(UNHOOKED, ["*filter", *RULES, HOOK, "COMMIT"], id="somebody removed the jump"),
    ],
)
def test_plan(now, lines):
    assert lines_of(CONNECTIONS.plan("INPUT", state(now), SETTING)) == lines


@pytest.mark.parametrize(
    ("now", "lines"),
    [
        pytest.param(FRESH, [], id="fresh"),
        pytest.param(SET, ["*filter", UNHOOK, *DELETE, "COMMIT"], id="set"),
        pytest.param(UNHOOKED, ["*filter", *DELETE, "COMMIT"], id="somebody removed the jump"),
    ],
)
def test_plan_undo(now, lines):
    assert lines_of(CONNECTIONS.plan_undo("INPUT", state(now), SETTING, {})) == lines
