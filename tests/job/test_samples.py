import pytest

from bpfkit.job.rank.samples import LoaderTally, StepSamples


@pytest.mark.parametrize(
    ("draws", "counts"),
    [
        ("t t t", [1, 1, 1]),
        ("tt tt", [2, 2]),  # accumulation
        ("t vvvt t tvv", [1, 1, 1, 1]),  # validation, before or after the batch
        ("a a vvb b", [1, 1, 1, 1]),  # a new loader in each epoch
        ("ab ab ab", [1, 2, 2]),  # two kinds of training data
    ],
)
def test_only_the_loaders_that_feed_the_training_count(draws, counts):
    tally, taken = LoaderTally(), []
    for step in draws.split():
        for loader in step:
            tally.add(loader, 1)
        taken.append(tally.take())
    assert taken == counts


def test_a_model_that_sees_the_batch_three_times_has_not_tripled_it():
    samples = StepSamples()
    samples.forwarded.update({"generator": 8, "discriminator": 24})
    assert (samples.take(), samples.take()) == (8, None)
