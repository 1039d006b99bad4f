import numpy as np
import pytest

from bpfkit.job.rank.samples import SampleAccounts


def counts_of(steps):
    """Play steps. `d8` draws 8 samples, `f8` and `g8` pass 8 rows to a model, and `b` is a backward pass."""
    accounts, inputs, counts = SampleAccounts(), [], []
    for step in steps.split("|"):
        for event in step.split():
            if event == "b":
                accounts.passed_backward()
            elif event == "again":
                accounts.forwarded("f", inputs[-1])
            else:
                inputs.append(np.ones((int(event[1:]), 2)))
                if event[0] == "d":
                    accounts.drawn(inputs[-1], int(event[1:]))
                else:
                    accounts.forwarded(event[0], inputs[-1])
        counts.append(accounts.take().samples)
    return counts


@pytest.mark.parametrize(
    ("steps", "counts"),
    [
        ("d8 f8 b d8 f8 b | d8 d8 f16 b | d8 f4 b f4 b", [16, 16, 8]),
        ("d8 d8 f8 b | d5 f8 b | f5 b", [8, 8, 5]),  # a batch ahead
        ("d8 f8 b | d32 d32 d8 f8 b", [8, 8]),  # after a validation
        ("d8 f8 again b", [8]),
        ("d8 g8 f16 b f8 b", [8]),  # a GAN
        ("f8 b | d8 f35 b | d8 f8", [None] * 3),  # no sampler, time first, and no training
        ("d8 f8 f8 b | d8 d8 d8 f8 f8 b", [None] * 2),  # two views
        ("d8 d8 d8 f8 b | f8 b | f8 b", [8, 8, None]),  # a kept batch may have been used before
        ("d8 f8 d8 f8 b", [None]),  # a validation with gradients
        ("d8 d24 f32 g8 b", [None]),  # the models disagree
        ("d8 d8 f8 b |" * 2 + "d8 d8 f8 b", [8, 8, None]),  # the other half goes somewhere
    ],
)
def test_a_step_has_a_count_only_where_the_sampler_and_the_model_agree(steps, counts):
    assert counts_of(steps) == counts


def test_a_batch_that_has_lost_samples_is_not_confirmed_by_a_length_that_happens_to_match():
    accounts, batch = SampleAccounts(), np.ones((5, 6))
    accounts.drawn(batch, 6)
    accounts.forwarded("model", batch.T)
    accounts.passed_backward()
    assert accounts.take().samples is None
