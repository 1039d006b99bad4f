import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.judging import host_result, rank_info, result_of, step_lines


def batch_of(*sharings, samples=8, **job):
    """Run ranks that each see `samples` in a step of 100 ms."""
    lines = step_lines({"ms": 100, "samples": samples})
    result = result_of(*(host_result((rank_info(len(sharings), **one), lines)) for one in sharings), **job)
    if result["samples_per_s"] is None:
        return result["samples_withheld"]
    assert result["samples_per_s"] == 10 * result["global_batch_size"]
    return result["global_batch_size"]


@given(data=st.integers(1, 3), tensor=st.integers(1, 3), stages=st.integers(1, 3), is_sharded=st.booleans())
def test_only_data_parallel_ranks_add_to_the_batch(data, tensor, stages, is_sharded):
    sharded_over = data if is_sharded else 1
    ranks = [
        {
            "replicas": data if data > 1 else None,
            "mesh_size": tensor * sharded_over if tensor * sharded_over > 1 else None,
            "sharded_over": sharded_over,
            "stage": stage if stages > 1 else None,
            "has_sent": stages > 1,
            "first_batch": 100 + replica,
        }
        for stage in range(stages)
        for replica in range(data)
        for _ in range(tensor)
    ]
    assert batch_of(*ranks) == 8 * data


def test_ddp_counts_every_rank_though_their_made_up_batches_are_equal():
    assert batch_of(*[{"replicas": 2, "first_batch": 1}] * 2) == 16


def test_ranks_with_no_wrapper_add_up_if_their_batches_differ():
    assert batch_of({"first_batch": 1}, {"first_batch": 2}) == 16


@pytest.mark.parametrize(
    ("ranks", "why"),
    [
        ([{"first_batch": 1}] * 2, "the same batch"),
        ([{"first_batch": 1, "has_sent": True}, {"first_batch": 2}], "send tensors"),
        ([{"mesh_size": 2, "first_batch": n} for n in (1, 2)], "split the model's tensors"),
        ([{"replicas": 2}] * 4, "only some of the ranks"),
    ],
)
def test_a_batch_in_doubt_is_withheld_until_it_is_given(ranks, why):
    assert why in batch_of(*ranks)
    assert batch_of(*ranks).endswith("give --global-batch-size")
    assert batch_of(*ranks, global_batch_size=12) == 12


def test_a_job_with_no_batch_to_count_is_told_the_flag():
    assert batch_of({}, samples=None).endswith("give --batch-size")


def test_a_rank_that_took_no_step_is_not_silently_left_out():
    result = result_of(host_result(rank_info(2)), host_result())
    assert result["samples_withheld"].startswith("1 of the job's ranks recorded no step")
