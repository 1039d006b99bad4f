from random import Random

import pytest

from bpfkit.cli.output import print_labelled, print_table
from bpfkit.ui.fitting import Band, bands
from bpfkit.ui.layout import layout
from bpfkit.ui.table import Column, Table, figure_columns, text_columns

REMARK = "cannot be reached (Connection refused); try `ssh gpu2` and see what it says about the host's key"


def test_text_wraps_between_words_within_its_column():
    assert bands(text_columns("HOST", "WHY"), [["gpu2", REMARK], ["gpu3", "ok"]], 50) == [
        Band(
            ["HOST  WHY"],
            [
                "gpu2  cannot be reached (Connection refused); try",
                "      `ssh gpu2` and see what it says about the",
                "      host's key",
                "gpu3  ok",
            ],
        )
    ]


def test_headings_wrap_and_figures_that_do_not_fit_follow_with_their_keys():
    columns = figure_columns("rate", "step (ms)", "all comm", "valid")
    assert bands(columns, [["1 Gbit/s", "12.5", "3.0", "3 of 3"]], 21) == [
        Band(["          step    all", "    rate  (ms)   comm"], ["1 Gbit/s  12.5    3.0"]),
        Band(["    rate   valid"], ["1 Gbit/s  3 of 3"]),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_no_line_is_too_wide_and_no_word_is_broken_or_lost(seed):
    random = Random(seed)

    def words(most):
        return " ".join(
            str(random.getrandbits(random.randint(1, 50))) for _ in range(random.randint(1, most))
        )

    columns = [Column(words(2), is_text=random.random() < 0.5) for _ in range(random.randint(1, 12))]
    rows = [[words(12 if column.is_text else 2) for column in columns] for _ in range(3)]
    lines = [line for band in bands(columns, rows, 80) for line in (*band.headings, *band.body)]
    assert max(map(len, lines)) <= 80
    given = [column.heading for column in columns] + [text for row in rows for text in row]
    assert set(" ".join(lines).split()) == set(" ".join(given).split())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_wrapped_rows(capsys, monkeypatch, is_terminal):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_terminal)
    print_table(["HOST", ""], [["gpu2", REMARK]])
    print_labelled([("valid", REMARK)], indent=2)
    print(layout(None, [], [Table("Hosts", text_columns("host", "why"), [["gpu2", REMARK]])], [REMARK]))
    printed = capsys.readouterr().out
    assert printed.count(REMARK) == (0 if is_terminal else 4)
    assert (max(map(len, printed.splitlines())) <= 80) == is_terminal
