import csv

import pytest

SCRIPT = "import sys; open('seen', 'a').write(' '.join(sys.argv[1:]) + '\\n')"


def sweep(here, *flags, check=True):
    words = ("--name", "s", "--arg", "method=a,b", *flags, "--", "python", "-c", SCRIPT, "--seed=0")
    return here("sweep", *words, check=check)


def test_each_repeat_has_its_own_seed_which_all_methods_share(here):
    sweep(here, "--repeats", 1, "--seed-arg", "seed")
    sweep(here, "--repeats", 2, "--seed-arg", "seed")

    seen = sorted((here.folder / "seen").read_text().splitlines())
    assert seen == [f"--seed={seed} --method {method}" for seed in (1, 2) for method in "ab"]
    with (here.folder / "runs/s/results.csv").open() as file:
        assert [row["seed"] for row in csv.DictReader(file)] == ["1", "2", "1", "2"]
    assert "its --seed-arg was seed" in sweep(here, "--repeats", 3, check=False).stderr


@pytest.mark.parametrize("name", ["method", "--method"])
def test_a_seed_argument_that_is_an_axis_is_refused(here, name):
    refused = sweep(here, f"--seed-arg={name}", check=False)
    assert refused.returncode == 2 and f"--seed-arg: {name!r} is also an axis" in refused.stderr
