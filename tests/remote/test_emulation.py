import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpfkit.records.emulation import emulation_of
from bpfkit.remote.emulation import requirements, shares

HOSTS = st.integers(1, 64)


@given(st.lists(st.integers(0, 15), unique=True, min_size=1), HOSTS)
def test_hosts_get_equally_many_gpus_and_share_only_if_they_must(gpus, hosts):
    dealt = shares.deal_gpus(gpus, hosts)
    given_out = [gpu for share in dealt for gpu in share]

    assert len(dealt) == hosts and len(set(map(len, dealt))) == 1 and all(dealt)
    if len(gpus) >= hosts:
        assert given_out == gpus[: len(given_out)] and len(gpus) - len(given_out) < hosts
    else:
        loads = [given_out.count(gpu) for gpu in gpus]
        assert min(loads) >= 1 and max(loads) - min(loads) <= 1


@given(st.integers(1, 128), HOSTS)
def test_hosts_get_equally_many_whole_cores(count, hosts):
    cores = [(core, core + count) for core in range(count)]
    dealt = shares.deal_cores(cores, hosts)
    given_out = [core for share in dealt for core in share]

    assert len(dealt) == hosts and len(set(map(len, dealt))) == 1 and all(dealt)
    assert (len(set(given_out)) == len(given_out)) == (count >= hosts)


def test_cores_are_grouped_by_socket_with_their_threads(monkeypatch):
    """As on a Xeon with two sockets, whose numbers alternate between them."""
    files = {}
    for thread in range(8):
        folder = f"/sys/devices/system/cpu/cpu{thread}/topology"
        files[f"{folder}/physical_package_id"] = str(thread % 2)
        files[f"{folder}/thread_siblings_list"] = f"{thread % 4},{thread % 4 + 4}"
    monkeypatch.setattr(shares, "read_if_there", files.get)

    assert shares.cores_of(range(8)) == [(0, 4), (2, 6), (1, 5), (3, 7)]
    assert shares.cores_of([5, 4, 1]) == [(4,), (1, 5)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kernel/apparmor_restrict_unprivileged_userns": "1"}, "AppArmor"),
        ({"kernel/unprivileged_userns_clone": "0"}, "user namespaces are turned off"),
        ({"kernel/apparmor_restrict_unprivileged_userns": "0"}, "write failed /proc/self/uid_map"),
    ],
)
def test_a_refusal_is_traced_to_its_setting(monkeypatch, settings, cause):
    monkeypatch.setattr(
        requirements, "read_if_there", lambda path: settings.get(path[len("/proc/sys/") :], "")
    )
    said = "unshare: write failed /proc/self/uid_map: Operation not permitted"
    assert cause in requirements.explain(said).found


@pytest.mark.parametrize(
    ("hosts", "shared"),
    [
        ([(1, [0, 1]), (1, [2, 3])], []),
        ([(1, [0, 1]), (1, [0, 1])], ["cores"]),
        ([(3, [0, 1]), (1, [2, 3])], ["cores"]),
    ],
)
def test_ranks_share_cores_if_hosts_overlap_or_one_has_too_few(hosts, shared):
    recorded = [
        {"ranks": [0] * ranks, "connection": {"emulation": {"cores": [[core] for core in cores]}}}
        for ranks, cores in hosts
    ]
    assert emulation_of(recorded).shared == shared
