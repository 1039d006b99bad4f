"""`figures:` in bpfkit.yml."""

import shutil

import pytest

import bpfkit
from bpfkit.report.sweep import measures
from bpfkit.report.sweep.figure_settings import MEASURES
from bpfkit.report.sweep.figures import figures_of, style_of
from bpfkit.report.sweep.study import Study
from bpfkit.ui.figure_style import render
from tests.report.awkward import METHOD, like_the_example
from tests.report.legible import drawn_lines
from tests.report.made import BANDWIDTH, UNTIL, G, made_sweep

SETTINGS = """\
figures:
  labels: {method: Optimiser, bandwidth: Link rate, time_to_target: Time to quality, loss: Held-out loss}
  names:
    method: {ddp: All-reduce, diloco: DiLoCo $H$}
    bandwidth: {400mbit: fibre}
  limits: {time_to_target: [0, 4], "metric:loss": [2, auto], time: [auto, 30]}
  size: [10.16cm, 3]
  font: dejavu serif
  font_size: 9pt
"""


def small(folder, axes=None, **more):
    axes = axes or {METHOD: ["ddp", "topk"], BANDWIDTH: [G, None]}
    return made_sweep(folder, axes, 1, lambda *_: 100, losses=lambda *_: [3, 2], job=UNTIL, **more)


def test_the_settings_reach_figures_tables_and_latex_from_another_folder(tmp_path, monkeypatch):
    like_the_example(tmp_path / "project/runs/s")
    (tmp_path / "project/bpfkit.yml").write_text(SETTINGS + "workdir: long-gone\n")
    monkeypatch.chdir(tmp_path)
    report = bpfkit.load("project/runs/s")
    for text in (report.text(), report.to_latex(), report.methods):
        assert all(word in text for word in ("Optimiser", "All-reduce", "fibre")) and "diloco" not in text
    assert report.points[0][METHOD] == "ddp" and "All-reduce" not in report.to_csv()

    with style_of(report._study):
        figures = figures_of(report._study)
        (_, _, times), (_, _, losses) = next(figures), next(figures)
        assert b"DejaVuSerif" in render(times).pdf
        drawn = {text for figure in (times, losses) for text, _ in drawn_lines(figure)}
    assert {"Link rate (Mbit/s)", "Time to quality (s)", "DiLoCo $H$", "fibre", "Held-out loss"} <= drawn
    assert "The limits leave out 1 mark." in times.get_supxlabel()  # ddp's 8 s at 25 Mbit/s
    assert tuple(times.get_size_inches()) == pytest.approx((4, 3))
    assert times.axes[0].xaxis.label.get_fontsize() == 9
    assert (times.axes[0].get_ylim(), losses.axes[1].get_xlim()) == ((0, 4), (0, 30))
    assert losses.axes[0].get_ylim()[0] == 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("names: {method: {dpd: DDP}}", "'dpd' is no level of method in any sweep. Choose from: ddp, topk"),
        ("names: {bandwidth: {2gbit: fast}}", "Choose from: 1 Gbit/s, unlimited"),
        ("names: {metod: {ddp: DDP}}", "'metod' is no axis in any sweep. Did you mean 'method'?"),
        ("names: {method: {ddp: topk}}", "topk is called 'topk' too"),
        ("names: {method: DDP}", "expected 'key: value' lines"),
        ("names: {method: {ddp: }}", "the value is empty"),
        ("labels: {steptime: Time}", "Did you mean 'step_time'?"),
        ("labels: {'metric:acc': Accuracy}", "'metric:acc' is no axis, measure or metric"),
        ("limits: {bandwidth: [1, 2]}", "'bandwidth' is no measure or metric"),
        ("limits: {step_time: [5, 1]}", "5 is not below 1"),
        ("limits: {step_time: [0, 1s]}", "expected a number in the figure's unit"),
        ("limits: {step_time: 500}", "expected a list of two"),
        ("size: [85, 60]", "that is 85 inches"),
        ("font: DejaVu Serf", "the font 'DejaVu Serf' is not installed. Did you mean 'DejaVu Serif'?"),
        ("font_size: 24", "needs a figure 4.3 inches wide, and one has 3.4"),
        ("fonts: serif", "Did you mean 'font'?"),
        ("sweeps: {s: {labels: {lr: Rate}}}", "'lr' is no axis, measure or metric in this sweep"),
    ],
)
def test_a_mistake_is_named_with_its_line(here, entry, message):
    small(here.folder / "runs/s")
    here.write("bpfkit.yml", f"steps: 9\nfigures:\n  {entry}\n")
    result = here.in_process("report", "s")
    assert result.returncode == 2
    assert "bpfkit.yml:3: figures" in result.stderr and message in " ".join(result.stderr.split())


def test_entries_for_other_sweeps_are_no_mistakes(here):
    small(here.folder / "runs/s")
    small(here.folder / "runs/stored", {"arg:lr": ["0.1", "1"], METHOD: ["qsgd"]})
    here.write(
        "bpfkit.yml",
        """\
sweep: {args: {rank: [1, 4]}}
figures:
  labels: {lr: Learning rate, rank: Rank, latency: Delay}
  names: {method: {qsgd: QSGD, ddp: DDP, topk: Top-k}, lr: {1e-1: small}}
  sweeps:
    s: {names: {method: {ddp: Plain}}}
    later: {labels: {momentum: Momentum}}
""",
    )
    assert "method (Plain, Top-k)" in bpfkit.load(here.folder / "runs/s").methods
    assert "Learning rate (small, 1)" in bpfkit.load(here.folder / "runs/stored").methods
    assert "'later', and no sweep of that name" in here.in_process("report", "s", "--latex", "t.tex").stderr
    shutil.rmtree(here.folder / "runs/stored")
    assert "figures.labels.lr: 'lr' is no axis" in here.in_process("report", "s").stderr


def test_every_measure_can_be_labelled(tmp_path):
    units = dict.fromkeys(
        ("tokens_per_s", "sent_bytes_per_step", "energy_j_per_step", "energy_j_to_target"), 5
    )
    names = {measure.name for measure in measures.measured(Study([small(tmp_path, **units)]))}
    assert len(names) > 2 and names <= set(MEASURES)


@pytest.mark.slow
def test_a_sweep_refuses_a_mistake_first_and_resumes_after_a_change(here, tmp_path_factory):
    runs = tmp_path_factory.mktemp("elsewhere")
    here.write("job.py", "")
    words = ("sweep", "--name=s", "--arg", "method=a,b", "--", "python", "job.py")

    here.write("bpfkit.yml", f"runs: {runs}\nfigures: {{names: {{method: {{c: Gamma}}}}}}")
    refused = here(*words, check=False)
    assert refused.returncode == 2 and "'c' is no level of method" in refused.stderr
    assert not (runs / "s").exists()

    here.write("bpfkit.yml", f"runs: {runs}\nfigures: {{names: {{method: {{a: Alpha}}}}}}")
    assert "Alpha" in here(*words).stdout
    made = sorted(runs.glob("s/*/run.json"))
    here.write("bpfkit.yml", f"runs: {runs}\nfigures: {{names: {{method: {{b: Beta}}}}}}")
    assert "Beta" in here(*words).stdout
    assert sorted(runs.glob("s/*/run.json")) == made and len(made) == 2
    assert "Beta" in bpfkit.load(runs / "s").text()
