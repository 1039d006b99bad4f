import pytest

from bpfkit.config.axes.arguments import with_arguments
from bpfkit.errors import InputError


@pytest.mark.parametrize(
    ("command", "name", "expected"),
    [
        ("python t.py", "--lr", "python t.py --lr V"),
        ("python t.py", "lr", "python t.py --lr V"),
        ("python t.py --lr 1 --lr-decay 2", "lr", "python t.py --lr V --lr-decay 2"),
        ("python t.py --lr=1 -b 2", "--lr", "python t.py --lr=V -b 2"),
        ("python t.py -b -2", "-b", "python t.py -b V"),
        ("python t.py optim.lr=1", "optim.lr", "python t.py optim.lr=V"),
        ("python {lr}.py --out=a{lr}b {other}", "lr", "python V.py --out=aVb {other}"),
    ],
)
def test_an_argument_finds_its_place(command, name, expected):
    assert with_arguments(command.split(), {name: "V"}) == tuple(expected.split())


def test_a_value_stays_one_word_and_is_not_read_again():
    values = {"a": "{b} \\1 $(x)", "b": "--c", "c": ""}
    assert with_arguments(["run", "{a}", "{b}"], values) == ("run", "{b} \\1 $(x)", "--c", "--c", "")


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["bash", "-lc", "python t.py"], "write {lr}"),
        (["bash", "-e", "-o", "pipefail", "-c", "python t.py"], "write {lr}"),
        (["env", "A=1", "sh", "-c", "python t.py", "sh"], "write {lr}"),
        (["t", "--lr", "--x"], "no value"),
    ],
)
def test_an_argument_that_would_not_arrive_is_refused(command, said):
    with pytest.raises(InputError, match=said):
        with_arguments(command, {"lr": "1"})


def test_a_script_that_takes_arguments_gets_them_all():
    command = ("sh", "-ec", 't "$@"')
    assert with_arguments(command, {"a": "1", "b": "2"}) == (*command, "sh", "--a", "1", "--b", "2")
    assert with_arguments(["bash", "t.sh", "-c", "x"], {"a": "1"})[4:] == ("--a", "1")
