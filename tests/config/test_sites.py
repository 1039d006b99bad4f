"""Sites, pairs and unequal hosts, from what is typed to what each host is asked."""

import itertools
import random

import pytest

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import load_project
from bpfkit.config.sweep import as_overrides
from bpfkit.errors import InputError
from bpfkit.host.conditions import sites
from bpfkit.host.conditions.kinds import KINDS
from bpfkit.records.record import whole_job
from bpfkit.records.run import Run
from bpfkit.remote.wire.variables import Seat, read_request
from bpfkit.runs.job_spec import asks_of, spec_of
from bpfkit.sweeps import grid
from bpfkit.sweeps.objections import refuse_idle_levels
from tests.harness.shapes import recorded_host, run_record

G = 10**9
TWO = ["a=n[1-2]", "b=n3,n4"]
DIVIDED = {"a": ("n1", "n2"), "b": ("n3", "n4")}


def placed(inventory=(), only=None, **flags):
    project = load_project(None, {"hosts": "n[1-4]", **flags})
    found = load_inventory(project, inventory, limit=only)
    return project.on(found).job, found.hosts


def asked(**flags):
    job, hosts = placed(**flags)
    return {host.name: asks_of(job, host) for host in hosts}


@pytest.mark.parametrize("typed", [TWO, {"a": "n1 n2", "b": ["n3", "n4"]}, [" a = n1, n2", "b=n[3,4]"]])
def test_every_spelling_gives_the_same_sites(typed):
    assert placed(sites=typed)[0].sites == DIVIDED


def test_groups_can_be_the_sites(write):
    inventory = [write("hosts.ini", "[a]\nn1\nn2\n[b]\nn3\nn4\n")]
    assert placed(inventory, sites=["a,b"])[0].sites == DIVIDED


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"sites": ["a=n[1-3]", "b=n3,n4"]}, "--site: n3 is in two sites, 'a' and 'b'"),
        ({"sites": ["a=n1", "b=n3"]}, "no site has n2, n4"),
        ({"sites": ["a=n[1-2]", "b=n3,n5"]}, "'n5' is neither a host nor an inventory group"),
        ({"sites": ["east", "west"]}, "'east' is neither"),
        ({"sites": ["a=n[1-4]"]}, "'a' is the only site"),
        ({"sites": ["a=n1", "a=n2"]}, "given twice"),
        ({"sites": ["a=", "b=n2"]}, "has no hosts"),
        ({"sites": ["a=n1,b=n2"]}, "several sites"),
        ({"sites": TWO, "only": "n1,n2"}, "all of these hosts are in the site 'a'"),
        ({"sites": TWO, "limiter": "mlnx"}, "cannot tell sites apart"),
        ({"sites": TWO, "between": [{"sites": "a,c", "bandwidth": 1}]}, "'c' is not one of the sites"),
        ({"sites": TWO, "between": [{"sites": "a,a", "bandwidth": 1}]}, "two different sites"),
        ({"sites": TWO, "between": [{"sites": "a,b", "gpu_clock": 900}]}, "unknown key 'gpu_clock'"),
        ({"sites": TWO, "between": [{"sites": "a,b", "bandwidth": 1}] * 2}, "a bandwidth twice"),
        ({"sites": TWO, "between": [{"sites": "a,b", "bandwidth": 1}], "limiter": "ip"}, "none for a pair"),
        ({"between": [{"sites": "a,b", "bandwidth": 1}]}, "No sites are given"),
        ({"cpus": "8,n9=2"}, "'n9' is not one of the hosts"),
        ({"sweep": {"gpu_clock": "n9=600,900"}}, "'n9' is not one of the hosts"),
    ],
)
def test_an_error_names_its_cause(flags, words):
    with pytest.raises(InputError, match=words):
        asked(bandwidth=1, **flags)


def test_a_files_sites_give_way_to_one_host_and_to_none(write):
    write("bpfkit.yml", "sites: {a: n1, b: 'n[2-4]'}\nbetween: [{sites: [a, b], bandwidth: unlimited}]")
    assert placed(only="n1")[0].sites == {}
    assert asked(sites=["none"], bandwidth=2)["n1"] == [{"kind": "tc", "value": 2 * G}]


def test_each_link_has_its_pairs_value_and_none_inside_a_site():
    chance = random.Random(1)
    for _ in range(100):
        site_of = {f"n{n}": chance.choice("abcd") for n in range(8)} | {"x": "a", "y": "b"}
        divided = sites.divide(list(site_of), {s: [h for h in site_of if site_of[h] == s] for s in "abcd"})
        pairs = {a + b: chance.choice([None, 1, 2]) for a, b in itertools.combinations("abcd", 2)}
        pairs = dict(chance.sample(list(pairs.items()), 3))
        by_pair = {sites.pair_key(pair[::-1]): value for pair, value in pairs.items()}
        for one, other in itertools.permutations(site_of, 2):
            ask = sites.ask_of(KINDS["tc"], one, divided, 5, {}, by_pair) or {"towards": {}}
            ends = "".join(sorted(site_of[one] + site_of[other]))
            assert ask["towards"].get(other) == (None if ends[0] == ends[1] else pairs.get(ends, 5))


def test_of_a_hosts_own_rate_and_its_pairs_the_lower_holds():
    found = asked(sites=TWO, bandwidth="10,n1=1,n2=9", between=[{"sites": "a,b", "bandwidth": 5}])
    assert [asks[0]["value"] for asks in found.values()] == [G, 5 * G, 5 * G, 5 * G]


def test_a_playbook_asks_what_the_command_line_does():
    between, names = [{"sites": ["a", "b"], "bandwidth": 5}], ["n1", "n2", "n3", "n4"]
    seat = Seat("n1", names, {"all": names, **DIVIDED}, lambda name: [name])
    given = {"job": {}, "quantities": {"bandwidth": 1}, "sites": "a,b", "between": between}
    ask = {"kind": "tc", "value": 5 * G, "towards": {"n3": 5 * G, "n4": 5 * G}, "by_site": {"b": 5 * G}}
    assert read_request("check_job", given, seat)["conditions"] == [ask]
    assert asked(sites=TWO, bandwidth=1, between=between)["n1"] == [ask]


def test_a_playbooks_pairs_may_have_exponents_and_their_slips_are_named():
    seat = Seat("n1", ["n1", "n3"], {"all": ["n1", "n3"]}, lambda name: [name])
    given = {"job": {}, "sites": {"a": "n1", "b": "n3"}, "between": [{"sites": "a,b", "bandwidth": "5e-2"}]}
    assert read_request("check_job", given, seat)["conditions"][0]["value"] == G // 20
    with pytest.raises(InputError, match="between: 'b' is not one of the sites"):
        read_request("check_job", given | {"sites": {"a": "n1", "c": "n3"}}, seat)


def test_unequal_hosts_are_asked_and_recorded_as_such(tmp_path):
    job, hosts = placed(gpu_clock="1200,n2=900", gpu_power="n1=150", cpus="8,n[3-4]=2")
    assert [[ask["value"] for ask in asks_of(job, host)] for host in hosts[:2]] == [[1200, 150], [900]]
    assert [spec_of(job, host)["cpus"] for host in hosts] == [8, 8, 2, 2]
    record = run_record("r", [recorded_host(host.name) for host in hosts], job=whole_job(job.as_stored()))
    row = Run(tmp_path, record).row()
    assert (row["gpu_clock_mhz"], row["gpu_power_w"]) == (None, None)
    assert row["unequal"].split("; ") == [
        "GPU clock: 900 MHz on n2, otherwise 1200 MHz",
        "power limit: 150 W on n1, otherwise default",
        "cores: 2 on n3 and n4, otherwise 8",
    ]


@pytest.mark.parametrize(
    "typed",
    ["1200,n2=600,default", ["n2=600,default", "1200"], {"default": 1200, "n2": [600, None]}],
)
def test_a_sweep_varies_the_slow_host_alone(typed):
    project = load_project(None, as_overrides({"gpu_clock": typed}))
    assert project.sweep.axes == {"gpu_clock_mhz": (1200,), "gpu_clock_mhz:n2": (600, None)}
    point = {"gpu_clock_mhz": 1200, "gpu_clock_mhz:n2": 600}
    wish = grid.vary(project.job, point, {}).job.wishes["gpu_clock"]
    assert (wish.common, wish.by_host) == (1200, {"n2": 600})
    assert grid.describe(point) == "1200 MHz, 600 MHz on n2"


def test_fewer_hosts_come_from_each_site_in_turn():
    job, hosts = placed(sites=TWO, bandwidth=1)
    survey = {host.name: {} for host in hosts}
    taken = [list(grid.vary(job, {"hosts": count}, survey).hosts) for count in (1, 2, 3)]
    assert taken == [["n1"], ["n1", "n3"], ["n1", "n2", "n3"]]
    point = {"hosts": 2, "gpu_clock_mhz:n2": 900}
    with pytest.raises(InputError, match="would not use n2"):
        refuse_idle_levels(point, grid.vary(job, point, survey))
