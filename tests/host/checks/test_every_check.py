"""Each check holds of a healthy run, and speaks up when one thing about that run is changed."""

import pytest

from bpfkit.host.checks import CHECKS
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.judgement import judge
from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.parsing import parse_event
from bpfkit.host.timeline.story import Story
from tests.harness.cores import core_use
from tests.harness.judging import check_named, host_result, rank_info, result_of, step_lines
from tests.harness.shapes import held, sample

MB = 10**6
STEP = {"ms": 100, "sent_bytes": MB}
TRACED = {**STEP, "phase": "profiled", "traced": True}
CORES = core_use(wanted=[1.0], by_job=1.0, busy=2.0)
HELD_UP = CORES | {"by_job": 0.5, "waited": 0.5, "busy": 4.0, "idle": 0}
SILENT = {"carrier_changes": 0, "timeouts": 3, "silences": [{"peer": "node7", "timeouts": 3, "seconds": 2.0}]}
NO_OTHER_TRAFFIC = {"header_bytes": 66, "foreign_bytes": 0, "bypassed_bytes": 0}
FROZEN = {"began": 0.2, "ended": 0.7, "frozen": True}
LOSS = {"loss": {"rank": 0, "last": 2.5, "count": 9, "origin": 100.0}}
GPU = {"index": 0, "uuid": "GPU-0"}
STRANGER = {"gpu": 0, "pid": 7, "name": "python", "uid": 1001, "user": "bob", "run": None}


def samples(reading=lambda at: {}, gpu=lambda at: {}, more=lambda at: {}):
    """Eleven seconds at 80 Mbit/s and 1200 MHz. Each argument changes one part, by the second."""
    lines = []
    for at in range(11):
        line = sample(at, at * 10 * MB, rate=80 * MB, last=at == 10)
        line["conditions"][0] |= {
            "held_back": at * 5000,
            "by_site": {"west": reading(at).get("value", 80 * MB)},
            **reading(at),
        }
        clock = held("gpu_clock", 1200, resource="GPU-0", gpu=0, run="r", bytes=None, observed=at)
        under_load = {"index": 0, "clock_mhz": 1200, "power_w": 200, "utilization_pct": 99, "throttle": []}
        line["conditions"].append(clock)
        line["split"] = NO_OTHER_TRAFFIC | {"spared_bytes": at * 2000}
        lines.append(line | {"gpus": [under_load | {"throttled_s": 50} | gpu(at)]} | more(at))
    return lines


def timeline(objections=(), **account):
    event = {"what": "pause node1 for 1s", "asked_s": 2, "happened_s": 2.01, "stall_s": 1}
    lost = {"detecting": 0, "restarting": 0, "repeating": 0, "slowed": 1}
    return {
        "origin": 0.2,
        "verdicts": [{"occurrence": [0, 0], "event": event, "objections": objections}],
        "restarted": [],
        "restarted_itself": [],
        "unasked": [],
        "gave_up": None,
        "account": {
            "began_s": 0,
            "ended_s": 8,
            "down_since_s": None,
            "is_numbered": True,
            "doubt": None,
            "repeated_steps": 0,
            "warmup_s": 0,
            "kept_steps": 70,
            "time": {"pace_s": 0.1, "useful_s": 7, "unsure_s": 0, "lost_s": lost},
            **account,
        },
    }


def result(steps=(*[STEP] * 80, TRACED), group_size=2, reply=(), **changes):
    lines = step_lines(*steps, began=0.1)
    seen = {"samples": samples(), "has_ended": True, "profiler": {"hook": "torch"}, "spans_hosts": True}
    evidence = Evidence(
        data_path="socket", steps=len(lines), host_count=2, logged_steps=Steps.of(lines), **seen | changes
    )
    host = host_result(
        (rank_info(group_size), lines),
        evidence=evidence,
        **{"core_use": CORES, "metrics": LOSS, "timeline": timeline(), **dict(reply)},
    )
    return result_of(
        host,
        host,
        metrics={"loss": "loss (.*)"},
        tokens_per_sample=64,
        each_host={"gpus": [GPU], "ranks": [0]},
    )


STOPPED = {"reason": "stopped", "exit_code": 143}
BETWEEN_LOOPS = {"ms": 100, "pause_ms": 900}
FAULTS = [
    ("events_happened", "failed", "it was down", {"reply": {"timeline": timeline(["it was down"])}}),
    ("progress_known", "unchecked", "too few measured steps", {"reply": {"timeline": timeline(time=None)}}),
    ("ranks_joined", "failed", "a group of only 1 rank", {"group_size": 1}),
    ("ranks_joined", "failed", "strategy='ddp'", {"group_size": None}),
    ("steps_measured", "failed", "a SIGTERM that was not", {"reply": STOPPED}),
    (
        "steps_measured",
        "failed",
        "nothing was measured",
        {"steps": [], "reply": STOPPED | {"was_told_to_stop": True}},
    ),
    ("steps_measured", "unchecked", "raise --steps", {"steps": []}),
    ("ran_once", "failed", "anew after step 2", {"steps": [STEP, STEP, STEP | {"step": 1}]}),
    ("batch_known", "unchecked", "no DataLoader", {"steps": [STEP | {"basis": None}]}),
    ("tokens_known", "unchecked", "counted 10 tokens in a sample", {"steps": [STEP | {"tokens": 80}]}),
    (
        "bytes_own",
        "unchecked",
        "beside the job's TCP",
        {"samples": samples(more=lambda at: {"split": NO_OTHER_TRAFFIC | {"foreign_bytes": at * 5 * MB}})},
    ),
    (
        "bytes_own",
        "unchecked",
        "through another interface",
        {"samples": samples(more=lambda at: {"split": NO_OTHER_TRAFFIC | {"bypassed_bytes": at * MB}})},
    ),
    ("bytes_own", "unchecked", "RDMA and NVLink", {"reply": {"transport": "rdma"}}),
    ("power_sampled", "unchecked", "too seldom", {"steps": [STEP] * 20}),
    (
        "power_sampled",
        "unchecked",
        "swings",
        {"samples": samples(gpu=lambda at: {"power_w": 99 + at % 2 * 200})},
    ),
    ("power_sampled", "unchecked", "tells no power", {"samples": samples(gpu=lambda at: {"power_w": None})}),
    ("periods_whole", "unchecked", "exchanged nothing", {"steps": [{"ms": 100, "collectives": 0}]}),
    (
        "periods_whole",
        "unchecked",
        "came at step 10,",
        {"steps": [*[STEP] * 9, {"ms": 900, "sent_bytes": 9 * MB}]},
    ),
    (
        "periods_whole",
        "warning",
        "leaves out 800 ms",
        {"steps": [STEP, STEP | {"ms": 900, "asides": 1, "aside_ms": 700}]},
    ),
    ("periods_whole", "warning", "took 30% of it", {"steps": [STEP | {"asides": 1, "aside_ms": 30}]}),
    ("steps_add_up", "warning", "75% of the measured time", {"steps": [STEP, STEP, STEP, BETWEEN_LOOPS]}),
    (
        "steps_add_up",
        "failed",
        "Move that exchange",
        {"steps": [STEP, BETWEEN_LOOPS | {"sent_in_pause_bytes": 9 * MB}]},
    ),
    ("steps_add_up", "failed", "JAX was still 400 ms behind", {"untimed_ms": 400}),
    ("steps_add_up", "unchecked", "a gap of 3 steps", {"steps": [STEP, STEP | {"step": 5}]}),
    ("steps_add_up", "unchecked", "set back", {"steps": [STEP, STEP | {"pause_ms": -60}]}),
    ("samples_whole", "failed", "stop early", {"samples": samples()[:-1]}),
    (
        "gpus_readable",
        "failed",
        "fell off",
        {"samples": samples(more=lambda at: {"gpu_fault": "it fell off"})},
    ),
    (
        "gpus_unshared",
        "failed",
        "in use by bob",
        {"samples": samples(more=lambda at: {"strangers": [STRANGER]})},
    ),
    (
        "rdma_not_missed",
        "unchecked",
        "although RDMA is active (mlx5_0)",
        {"samples": samples(more=lambda at: {"rdma_offered": ["mlx5_0"]})},
    ),
    ("cores_unshared", "failed", "took 3.0 of 4 cores", {"reply": {"core_use": HELD_UP}}),
    ("cores_unshared", "unchecked", "too short to sample", {"reply": {"core_use": None}}),
    (
        "links_up",
        "failed",
        "node7 did not answer",
        {"samples": samples(more=lambda at: {"links": SILENT})},
    ),
    (
        "never_frozen",
        "failed",
        "for about 0.5 s",
        {"samples": samples(more=lambda at: {"core_spells": [FROZEN] if at == 5 else []})},
    ),
    ("conditions_own", "failed", "that bob had set", {"samples": samples(lambda at: {"owner": "bob"})}),
    (
        "conditions_steady",
        "failed",
        "was changed mid-run",
        {"samples": samples(lambda at: {"drift": at > 4 and "gone"})},
    ),
    ("conditions_fresh", "failed", "is unproven", {"samples": samples(lambda at: {"observed": min(at, 5)})}),
    ("conditions_effective", "failed", "it reached", {"samples": samples(lambda at: {"value": 8 * MB})}),
    ("conditions_effective", "failed", "sagged", {"samples": samples(gpu=lambda at: {"clock_mhz": 900})}),
    (
        "conditions_effective",
        "failed",
        "throttled for 30%",
        {"samples": samples(gpu=lambda at: {"throttled_s": 0.3 * at})},
    ),
    (
        "conditions_effective",
        "unchecked",
        "throttled for 4%",
        {"samples": samples(gpu=lambda at: {"throttled_s": 0.04 * at})},
    ),
    (
        "conditions_effective",
        "unchecked",
        "dipped as low as 1005 MHz in 1 of 11 readings (power cap)",
        {
            "samples": [
                *samples()[:-1],
                *samples(gpu=lambda at: {"clock_mhz": 1005, "throttle": ["power cap"]})[-2:-1],
                *samples()[-2:],
            ]
        },
    ),
    (
        "conditions_effective",
        "unchecked",
        "never read under load",
        {"samples": samples(gpu=lambda at: {"utilization_pct": 0})},
    ),
    (
        "conditions_effective",
        "warning",
        "never mattered",
        {"samples": [sample(0), sample(9, 900, last=True)]},
    ),
    (
        "limit_set_the_pace",
        "warning",
        "less than 10%",
        {"samples": samples(lambda at: {"held_back": at, "value": 8000 * MB})},
    ),
    (
        "limit_set_the_pace",
        "unchecked",
        "a lower --bandwidth",
        {"samples": samples(lambda at: {"held_back": at})},
    ),
    (
        "limit_set_the_pace",
        "warning",
        "the job itself set the pace",  # its messages are few and large
        {"samples": samples(lambda at: {"held_back": at}), "steps": [STEP | {"collectives": 1}] * 9},
    ),
    (
        "limit_set_the_pace",
        "unchecked",
        "does not count",
        {"samples": samples(lambda at: {"held_back": None})},
    ),
    (
        "data_not_spared",
        "failed",
        "over a spared port",
        {"samples": samples(more=lambda at: {"split": NO_OTHER_TRAFFIC | {"spared_bytes": at * MB}})},
    ),
    (
        "conditions_steady",
        "failed",
        "to another value",  # by hand, after the timeline had changed it
        {"samples": samples(lambda at: {"turn": at // 3} if at < 7 else {"value": 90 * MB})},
    ),
    ("metrics_given", "failed", "never matched", {"reply": {"metrics": {}}}),
    (
        "sites_talked",
        "warning",
        "between the sites",
        {"samples": samples(lambda at: {"bytes": at}, more=lambda at: {"sent_bytes": at})},
    ),
    ("links_covered", "failed", "link to node7", {"samples": samples(lambda at: {"free_links": ["node7"]})}),
    ("profiler_came_last", "unchecked", "Give --steps", {"steps": [TRACED, STEP, STEP]}),
    (
        "profiler_came_last",
        "unchecked",
        "ran under the profiler's command",
        {"profiler": {"hook": "cuda", "wrap": ["nsys", "profile"]}},
    ),
]


def test_all_checks_hold_of_a_healthy_run():
    healthy = result()
    assert {check["name"]: check["state"] for check in healthy["checks"]} == dict.fromkeys(
        CHECKS.names(), "held"
    )
    assert (healthy["valid"], healthy["reasons"]) == (True, [])


@pytest.mark.parametrize(("name", "state", "words", "changes"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_check_finds_its_fault_and_only_a_failure_makes_the_run_invalid(name, state, words, changes):
    found = result(**changes)
    assert check_named(name, found)["state"] == state
    assert words in check_named(name, found)["detail"]
    assert found["valid"] == (state != "failed")
    assert any(words in reason for reason in found["reasons"]) == (state == "failed")


def test_no_check_is_without_a_fault_that_it_finds():
    found = [check_named(name, result(**changes)) for name, _, _, changes in FAULTS]
    finders = {check["name"] for check in found if check["state"] != "unchecked" or "withholds" in check}
    assert finders == set(CHECKS.names())


def test_steps_that_a_profiler_may_have_slowed_have_no_time():
    slowed = result([TRACED, STEP, STEP])
    assert (slowed["mean_step_ms"], slowed["step_ms"], slowed["samples_per_s"]) == (None, None, None)
    assert "--steps" in slowed["withheld"]["mean_step_ms"]


def test_a_job_that_its_user_stopped_keeps_its_measurement():
    assert result(reply=STOPPED | {"was_told_to_stop": True})["valid"]


def test_a_gpu_that_is_behind_at_either_end_is_no_gap():
    behind_at_first = [STEP | {"late_ms": 950}, STEP, BETWEEN_LOOPS]
    behind_at_last = [STEP, STEP | {"pause_ms": -90, "late_ms": 95}]
    for steps in (behind_at_first, behind_at_last):
        assert check_named("steps_add_up", result(steps))["state"] == "held"


def test_a_host_that_sends_only_inside_its_site_neither_bypasses_the_limit_nor_idles_it():
    def states(own_site, on_the_interface):
        lines = samples(
            lambda at: {"bytes": at, "held_back": 0, "own_site": own_site},
            more=lambda at: {
                "sent_bytes": at * 50 * MB,
                "data_interface": {"sent_bytes": at * on_the_interface, "received_bytes": 0},
            },
        )
        found = judge(Evidence(lines, "socket", steps=10, host_count=3))["checks"]
        return {check["name"] for check in found if check["state"] in ("failed", "warning")}

    assert states(["node2"], 50 * MB) == set()
    assert "conditions_effective" in states([], 50 * MB)
    assert "conditions_effective" in states(["node2"], 0)  # over another network


def test_a_fall_back_beside_slingshot_cards_withholds_the_times():
    found = result(samples=samples(more=lambda at: {"rdma_offered": ["cxi0"]}))
    assert "aws-ofi-nccl" in found["withheld"]["mean_step_ms"]


@pytest.mark.parametrize(
    ("typed", "host", "is_expected"),
    [
        ("4s cut node7 for 2s", "node7", True),
        ("4s cut node1 for 2s", "node1", True),
        ("4s pause node7 for 2s", "node7", True),
        ("4s loss 100% for 2s", "node1", True),
        ("3.5s cut node7 for 2s", "node7", True),  # TCP has yet to try again
        ("0s cut node7 for 3s", "node7", True),  # the channel was heard meanwhile
        ("4s cut node3 for 2s", "node3", False),
        ("1s cut node7 for 1s", "node7", False),
        ("7s cut node7 for 1s", "node7", False),
        ("4s bandwidth 50mbit for 2s", "node1", False),
    ],
)
def test_a_silence_is_expected_only_where_the_timeline_explains_it(typed, host, is_expected):
    [cue] = cues_of({"events": [parse_event(typed)]}, [])
    lines = [
        {"kind": kind, "host": host, "cue": 0, "due": cue["at_s"], "time": cue["at_s"] + after_s}
        for kind, after_s in (("began", 0), ("ended", cue["for_s"]))
    ]
    silent_from_4_to_6 = samples(more=lambda at: {"links": SILENT if at == 6 else SILENT | {"silences": []}})
    found = result(samples=silent_from_4_to_6, timeline=Story.of("node1", [cue], lines))
    assert check_named("links_up", found)["state"] == ("held" if is_expected else "failed")


def test_gloo_is_not_expected_to_use_rdma():
    offered = samples(more=lambda at: {"rdma_offered": ["mlx5_0"]})
    assert result(samples=offered, backend="gloo")["withheld"] == {}
