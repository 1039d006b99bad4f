import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpfkit.config.project import load_project
from bpfkit.errors import InputError
from bpfkit.host.timeline.contradictions import refuse_contradictions
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.parsing import as_typed, parse_event

HOSTS = ["node1", "node2"]
SPELLINGS = {
    "20s kill node2": ["20 kill node2", " 20 s  KILL node2", "at 20s: kill node2", "20000ms, kill node2"],
    "90s pause node2 for 5s": [
        "1m30s pause node2 for 5",
        "1m 30s Pause node2 FOR 5 s",
        "1.5min pause node2 for 5sec",
    ],
    "step 100 cut gpu-7.lab for 0.25s": [
        "Step100 cut gpu-7.lab for 250ms",
        "at step 100: cut gpu-7.lab for .25",
    ],
    "0s slow node1 1.5x": ["0 slow node1 1.5", "0.0s slow node1 1.5 X", "0ms slow node1 1.5\u00d7"],
    "5s bandwidth 50mbit": ["5s bandwidth 50 Mbit/s", "5s Bandwidth 0.05"],
    "5s bandwidth unlimited for 1s": ["5s bandwidth Unlimited for 1s"],
    "5s latency 80ms for 10s": ["5s latency 80 for 10s", "5s latency 0.08 s for 10"],
    "5s loss none": ["5s loss 0%"],
}


@pytest.mark.parametrize(
    ("plain", "typed"), [(plain, one) for plain, all in SPELLINGS.items() for one in all]
)
def test_an_event_has_one_meaning_however_it_is_typed(plain, typed):
    assert as_typed(parse_event(typed)) == plain
    assert parse_event(typed) == parse_event(plain)


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("kill node2", "Write WHEN and WHAT"),
        ("-5s kill node2", "Write WHEN and WHAT"),
        ("20s kil node2", "unknown event 'kil'. Did you mean 'kill'"),
        ("20s gpu_clock 1200", "unknown event"),
        ("20s kill", "takes one host"),
        ("20s kill node1 node2", "takes one host"),
        ("20s pause node2", "how long the pause lasts"),
        ("20s cut node2 for ever", "not a duration"),
        ("20s slow node2", "a host and a factor"),
        ("20s slow node2 0.5x", "above 1"),
        ("20s bandwidth", "takes a value"),
        ("20s bandwidth 5MB/s", "in bytes"),
        ("step 1.5 kill node2", "whole number"),
    ],
)
def test_a_bad_event_is_refused_with_its_cause(typed, why):
    with pytest.raises(InputError, match=why):
        parse_event(typed)


WORDS = ["step", "at", "for", "kill", "slow", "cut", "latency", "node1", "2x", "5s", "0", "1.", ":", "1e9"]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=7).map(" ".join))
def test_any_text_is_an_event_that_reads_back_or_is_refused(text):
    try:
        event = parse_event(text)
    except InputError:
        return
    assert parse_event(as_typed(event)) == event


def test_a_long_run_of_digits_is_refused_at_once():
    with pytest.raises(InputError):
        parse_event("1 " * 140 + "?")


@pytest.mark.parametrize(
    "events",
    [
        "\n  - 20s kill node2\n  -\n  - step 5 slow node1 2x",
        "\n  - 20s: kill node2\n  - step 5: slow node1 2x",
        "\n  20s: kill node2\n  step 5: slow node1 2x",
        " [20s kill node2, step 5 slow node1 2x]",
    ],
)
def test_events_in_a_file(tmp_path, events):
    (tmp_path / "bpfkit.yml").write_text(f"events:{events}\n")
    job = load_project(tmp_path / "bpfkit.yml").job
    assert list(map(as_typed, job.events)) == ["20s kill node2", "step 5 slow node1 2x"]
    assert not load_project(tmp_path / "bpfkit.yml", {"events": ["none"]}).job.events


def refuse(*events, trace=None, **job):
    refuse_contradictions({"events": list(map(parse_event, events)), "bandwidth_trace": trace}, job, HOSTS)


@pytest.mark.parametrize(
    ("events", "job", "why"),
    [
        (["1s kill node3"], {}, "names a host that the job does not have. Did you mean"),
        (["step 50 kill node1"], {"steps": 50}, "after the job has ended"),
        (["2m kill node1"], {"timeout_s": 60}, "time limit"),
        (["1s kill node1 for 5s"], {}, "--restart"),
        (["1s bandwidth 1"], {"trace": {"parts": [[0, 1e7]]}}, "the bandwidth trace"),
        (["4s slow node1 2x", "1s pause node1 for 5s"], {}, "has not ended"),
        (["1s slow node1 2x", "1h slow node1 3x"], {}, "has not ended"),
        (
            ["1s kill node1 for 9s", "2s kill node1", "5s pause node1 for 1s"],
            {"restart": "job"},
            "has not ended",
        ),
        (["1s kill node1 for 9s", "2s kill node1"], {"restart": "host"}, "has not ended"),
        (["1s kill node1 for 9s", "2s pause node2 for 1s"], {"restart": "job"}, "has not ended"),
        (["1s latency 5ms for 9s", "5s latency 9ms"], {}, "has not ended"),
        (["1s cut node1 for 9s", "5s cut node1 for 1s"], {}, "has not ended"),
        (["step 5 bandwidth 1", "step 5 bandwidth 2"], {}, "come at once"),
    ],
)
def test_a_timeline_that_cannot_happen_is_refused(events, job, why):
    with pytest.raises(InputError, match=why):
        refuse(*events, **job)


def test_events_that_only_overlap_are_allowed():
    on_node1 = ["1s pause node1 for 5s", "1s cut node1 for 9s", "3s kill node1", "6s slow node1 2x"]
    assert (
        refuse(*on_node1, "1s pause node2 for 5s", "1s latency 5ms", "2s latency 9ms", "2s loss 1%") is None
    )


def failures(mean_s, seed):
    return [(cue["at_s"], cue["host"]) for cue in cues_of({"fail_every_s": mean_s, "fail_seed": seed}, HOSTS)]


def test_failures_are_a_poisson_process_that_their_seed_fixes():
    times, hosts = zip(*failures(60, 1), strict=True)
    gaps = [later - earlier for earlier, later in zip((0, *times), times, strict=False)]
    assert statistics.fmean(gaps) == pytest.approx(60, rel=0.1)
    assert statistics.stdev(gaps) == pytest.approx(60, rel=0.15)
    assert hosts.count("node1") == pytest.approx(len(hosts) / 2, rel=0.1)
    assert failures(60, 1) != failures(60, 2)
    assert failures(30, 1) == [(pytest.approx(at / 2, abs=0.001), host) for at, host in failures(60, 1)]
