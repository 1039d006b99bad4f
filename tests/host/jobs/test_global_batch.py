import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.judging import host_result, rank_info, result_of, step_lines

CONFIRMED = {"samples": 8, "basis": "confirmed", "passes": 1, "fed": 8}
DECLARED = {"samples": 8, "basis": "declared"}
UNCOUNTED = {"samples": None, "basis": None, "passes": 1}
OWN = [{"indices": n, "batch": n, "inputs": n} for n in (1, 2)]
SAME = [OWN[0]] * 2


def batch_of(sharings, *steps, **job):
    """Give the global batch of ranks whose steps take 100 ms, or why it is withheld."""
    lines = step_lines(*({"ms": 100, **step} for step in steps))
    result = result_of(*(host_result((rank_info(len(sharings), **one), lines)) for one in sharings), **job)
    if result["samples_per_s"] is None:
        assert result["global_batch_size"] is None
        return result["withheld"]["samples_per_s"]
    assert result["samples_per_s"] == 10 * result["global_batch_size"]
    return result["global_batch_size"]


@given(data=st.integers(1, 3), tensor=st.integers(1, 3), stages=st.integers(1, 3))
def test_only_data_parallel_ranks_add_to_the_batch(data, tensor, stages):
    split = {"splits_tensors": tensor > 1, "has_sent": stages > 1}
    ranks = [
        {**split, "indices": replica, "batch": replica, "inputs": 10 * stage + replica}
        for stage in range(stages)
        for replica in range(data)
        for _ in range(tensor)
    ]
    assert batch_of(ranks, CONFIRMED) == 8 * data


def test_whole_items_that_differ_are_other_samples_though_their_indices_are_equal():
    assert batch_of([one | {"indices": 0, "is_replica": True} for one in OWN], CONFIRMED) == 16


def test_replicas_that_declare_their_made_up_batches_add_up():
    assert batch_of([one | {"is_replica": True} for one in SAME], DECLARED) == 16


@pytest.mark.parametrize(
    ("ranks", "step", "why"),
    [
        (SAME, CONFIRMED, "the same samples"),
        (
            [one | {"indices": 0, "is_replica": True, "has_own_collator": True} for one in OWN],
            CONFIRMED,
            "parts of them",
        ),
        ([one | {"inputs": 0} for one in OWN], CONFIRMED, "the same samples"),
        ([one | {"indices": 0} for one in OWN], CONFIRMED, "parts of them"),
        (SAME, DECLARED, "the same batch"),
        ([one | {"has_sent": True} for one in OWN], DECLARED, "send tensors"),
        (OWN, UNCOUNTED, "no DataLoader"),
        (OWN, UNCOUNTED | {"fed": 8}, "are not the rows"),
    ],
)
def test_a_batch_in_doubt_is_withheld_until_it_is_given(ranks, step, why):
    assert why in batch_of(ranks, step)
    assert "give --global-batch-size" in batch_of(ranks, step)
    assert batch_of(ranks, step, global_batch_size=12) == 12


def test_a_ranks_own_batch_can_be_given():
    assert "give --batch-size" in batch_of(OWN[:1], UNCOUNTED)
    assert batch_of(OWN, UNCOUNTED, batch_size=5) == 10


@pytest.mark.parametrize(("flag", "right"), [("batch_size", 8), ("global_batch_size", 16)])
def test_what_was_seen_rules_a_declaration_out(flag, right):
    assert batch_of(OWN, CONFIRMED, **{flag: right}) == 16
    assert f"says 3, but the job counted {right}" in batch_of(OWN, CONFIRMED, **{flag: 3})
    assert "bpfkit.steps(" in batch_of(OWN, UNCOUNTED, UNCOUNTED, UNCOUNTED | {"passes": 2}, **{flag: right})


def test_a_rank_that_took_no_step_is_not_silently_left_out():
    result = result_of(host_result(rank_info(2)), host_result())
    assert result["samples_withheld"].startswith("1 of the job's ranks recorded no step")


def test_ranks_that_go_at_their_own_pace_have_no_common_step():
    logs = (step_lines(*[{"ms": ms}] * (2000 // ms)) for ms in (100, 50))
    result = result_of(*(host_result((rank_info(2), lines)) for lines in logs))
    assert result["withheld"]["samples_per_s"].endswith("from 20 to 40 steps; give --steps 20")


@pytest.mark.parametrize(("other_ms", "samples_per_s"), [(100, 160), (50, None)])
def test_a_rank_may_run_on_after_the_target_at_the_same_pace(other_ms, samples_per_s):
    logs = step_lines(*[{"ms": 100}] * 20), step_lines(*[{"ms": other_ms}] * 40)
    hosts = (host_result((rank_info(2), lines), reached={"step": 20, "time_s": 2}) for lines in logs)
    assert result_of(*hosts)["samples_per_s"] == pytest.approx(samples_per_s)
