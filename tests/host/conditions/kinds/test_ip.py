import pytest

from bpfkit.host.conditions.iptables import parse_chain
from bpfkit.host.conditions.kinds import KINDS

IP = KINDS["ip"]
SETTING = {"value": 8_000_000, "interface": "eth0", "peers": ["198.18.0.2"], "spared_ports": [22]}

# States, as `iptables-save -c` shows them.
FRESH = ":INPUT ACCEPT [0:0]\n"
JUMP = "[0:0] -A INPUT -j BPFKIT-BYTES\n"
SET = (
    ":INPUT ACCEPT [0:0]\n"
    ":BPFKIT-BYTES - [0:0]\n"
    "[0:0] -A INPUT -j BPFKIT-BYTES\n"
    "[0:0] -A BPFKIT-BYTES -p tcp -m tcp --sport 22 -j RETURN\n"
    "[0:0] -A BPFKIT-BYTES -p tcp -m tcp --dport 22 -j RETURN\n"
    "[0:0] -A BPFKIT-BYTES -s 198.18.0.2/32 -m hashlimit "
    "--hashlimit-above 976kb/s --hashlimit-name bpfb7a1200 -j DROP\n"
    "[0:0] -A BPFKIT-BYTES -s 198.18.0.2/32 -j RETURN\n"
)
OTHER_PEER = SET.replace("198.18.0.2", "198.18.0.3")
UNHOOKED = SET.replace(JUMP, "")

RULES = [
    ":BPFKIT-BYTES - [0:0]",
    "-A BPFKIT-BYTES -p tcp --sport 22 -j RETURN",
    "-A BPFKIT-BYTES -p tcp --dport 22 -j RETURN",
    "-A BPFKIT-BYTES -s 198.18.0.2 -m hashlimit "
    "--hashlimit-above 1000000b/s --hashlimit-name bpfb7a1200 -j DROP",
    "-A BPFKIT-BYTES -s 198.18.0.2 -j RETURN",
]
HOOK = "-I INPUT 1 -j BPFKIT-BYTES"
UNHOOK = "-D INPUT -j BPFKIT-BYTES"
DELETE = ["-F BPFKIT-BYTES", "-X BPFKIT-BYTES"]


def state(ipv4, ipv6=FRESH):
    return {"iptables": parse_chain(ipv4, "BPFKIT-BYTES"), "ip6tables": parse_chain(ipv6, "BPFKIT-BYTES")}


def restore(*lines, tool="iptables"):
    return "\n".join([f"{tool}-restore -w --noflush <<'END'", "*filter", *lines, "COMMIT", "END"])


@pytest.mark.parametrize(
    ("now", "commands"),
    [
        pytest.param(state(FRESH), [restore(*RULES, HOOK)], id="fresh"),
        pytest.param(state(SET), [], id="already set"),
        pytest.param(state(OTHER_PEER), [restore(*RULES, UNHOOK, HOOK)], id="somebody changed a rule"),
        pytest.param(state(UNHOOKED), [restore(*RULES, HOOK)], id="somebody removed the jump"),
        pytest.param(state(SET + JUMP), [restore(*RULES, UNHOOK, UNHOOK, HOOK)], id="somebody added a jump"),
        pytest.param(
            state(SET, SET), [restore(UNHOOK, *DELETE, tool="ip6tables")], id="no peer has IPv6 now"
        ),
    ],
)
def test_plan(now, commands):
    assert list(map(str, IP.plan("INPUT", now, SETTING))) == commands


@pytest.mark.parametrize(
    ("now", "commands"),
    [
        pytest.param(state(FRESH), [], id="fresh"),
        pytest.param(state(SET), [restore(UNHOOK, *DELETE)], id="set"),
        pytest.param(state(OTHER_PEER), [restore(UNHOOK, *DELETE)], id="somebody changed a rule"),
        pytest.param(state(UNHOOKED), [restore(*DELETE)], id="somebody removed the jump"),
        pytest.param(
            state(SET, SET),
            [restore(UNHOOK, *DELETE), restore(UNHOOK, *DELETE, tool="ip6tables")],
            id="both versions of IP",
        ),
    ],
)
def test_plan_undo(now, commands):
    assert list(map(str, IP.plan_undo("INPUT", now, SETTING, {}))) == commands
