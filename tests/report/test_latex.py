"""`report --latex`, through the real pdflatex."""

import re
import shutil
import subprocess
import unicodedata

import pytest

from bpfkit.report.sweep.report import SweepReport
from bpfkit.ui.latex import latex_tables
from bpfkit.ui.table import Table, figure_columns, text_columns
from tests.report import awkward
from tests.report.awkward import METHOD
from tests.report.made import BANDWIDTH, UNTIL, G, made_sweep

needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
OUTLINE_FONTS = r"\usepackage[T1]{fontenc}\usepackage{lmodern}"  # from which the text can be read back
NAMES = [
    "top_k%1&2",
    r"a\b\input{/etc/hostname}",
    "{open~<x>|y^z#$",
    "[2pt]first",
    "*star",
    "(l)a--b---c,,d<<e",
    'it\'s"so"!`x',
    "Erd\u0151s-\u0141\u0105cz-\u00e9\u00df\u0171\u00f0",
]


def typeset(folder, tables, preamble=OUTLINE_FONTS, options="letterpaper"):
    """Compile a paper around the tables, and give its text. Nothing may stick out of the page."""
    (folder / "tables.tex").write_text(tables)
    (folder / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}{preamble}\usepackage{{booktabs,graphicx}}"
        r"\begin{document}\listoftables\input{tables}\end{document}"
    )
    for _ in range(2):  # the second reads the list of tables
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=100, errors="replace")
        assert done.returncode == 0, done.stdout[-1500:]
    assert not re.search("Overfull|too large|multiply.defined", done.stdout)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)
    return unicodedata.normalize("NFC", text)


@needs_tex
@pytest.mark.slow
def test_names_print_as_they_were_typed(tmp_path):
    axes = {METHOD: NAMES, BANDWIDTH: [G, None]}
    results = made_sweep(tmp_path / "a_b", axes, 2, lambda _, n: 99 + n, losses=lambda *_: [3, 2], job=UNTIL)
    tables = SweepReport(results, baseline={"method": NAMES[-1]}).to_latex()
    text = typeset(tmp_path, tables)
    assert [name for name in [*NAMES, "a_b"] if name not in text] == []
    assert "*star" in typeset(tmp_path, tables, preamble="")


@needs_tex
@pytest.mark.slow
@pytest.mark.parametrize("preamble", ["", OUTLINE_FONTS])
def test_no_character_stops_pdflatex(tmp_path, preamble):
    codes = [*range(1, 0x250), *range(0x370, 0x460), *range(0x2000, 0x2270, 3), 0x4E2D, 0x1F600]
    rows = [["".join(map(chr, codes[at : at + 8]))] for at in range(0, len(codes), 8)]
    tables = latex_tables([Table("\u4e2d", text_columns("name"), rows)], "all")
    assert "[U+4E2D]" in typeset(tmp_path, tables, preamble)


@needs_tex
@pytest.mark.slow
@pytest.mark.parametrize("options", ["letterpaper", "twocolumn"])
def test_wide_and_long_tables_fit_the_page_and_lose_no_cell(tmp_path, options):
    rows = [[f"row{row}", *(f"{1000 * row + at}.5 \u00b1 0.1" for at in range(12))] for row in range(70)]
    wide = Table(
        "Wide", figure_columns("name", *(f"a long heading {n} (ms)" for n in range(12))), rows, ["Mind."]
    )
    tables = latex_tables([wide], "wide") + SweepReport(awkward.long_names(tmp_path / "s")).to_latex()
    words = typeset(tmp_path, tables, options=options).split()
    assert [cell for row in rows for cell in row if cell.split()[0] not in words] == []


@needs_tex
@pytest.mark.slow
def test_numbers_line_up_on_their_decimal_points(tmp_path):
    cells = ["1,200.5 \u00b1 10.0", "3.25 \u00b1 0.1", "71", "88.125 (0\u2013190.5)", "not reached"]
    typeset(tmp_path, latex_tables([Table("T", figure_columns("a", "b"), [["x", c] for c in cells])], "t"))
    boxes = subprocess.check_output(["pdftotext", "-bbox", "paper.pdf", "-"], cwd=tmp_path, text=True)
    words = {
        word: (float(a), float(b)) for a, b, word in re.findall(r'xMin="(.*?)".*xMax="(.*?)".*>(.*)<', boxes)
    }
    point = words["71"][1]
    digit = (point - words["71"][0]) / 2
    assert words["3.25"][0] + digit == pytest.approx(point, abs=0.1)
    assert words["88.125"][0] + 2 * digit == pytest.approx(point, abs=0.1)
    assert words["1,200.5"][1] + digit == pytest.approx(words["3.25"][1], abs=0.1)


def test_the_flag_writes_a_file_or_prints_only_the_tables(here):
    awkward.like_the_example(here.folder / "runs/s")
    assert "Sweep s" in here.in_process("report", "s", "--latex", "t.tex").stdout
    printed = here.in_process("report", "s", "--latex", "-").stdout
    assert printed == (here.folder / "t.tex").read_text()
    assert printed.count(r"\toprule") == printed.count("2 hosts, 40 ms latency") > 0
    for words, message in (
        (["s", "--latex", "-", "--json"], "both need stdout"),
        (["runs/s/s-0", "--latex", "t.tex"], "name a sweep"),
    ):
        assert message in here.in_process("report", *words).stderr
