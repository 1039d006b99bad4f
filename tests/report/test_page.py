import pytest

from bpfkit import analyze
from tests.traces.synthetic import gpu_events, write_run

MARKUP = "nccl</title></svg></script><img src=x onerror=\"document.title='run'\">&amp;Kernel"
END_KEY = "\ue010"


@pytest.fixture
def page(browser, tmp_path):
    events = gpu_events(delay=lambda rank, step: 5000 * rank, comm_name=MARKUP)
    run = write_run(tmp_path / "run", events, offsets=[0, 7.0], step_ms=14, job={"command": ["echo", MARKUP]})
    analyze(run, timeline_step=6).write_html(tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    return browser


def test_it_opens_with_the_verdict_and_loads_nothing(page):
    assert page.each("#verdict p", "e.innerText")[1].startswith("Rank 1 on node1 holds the others up by 5 ms")
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.console() == []


def test_names_stay_text(page):
    assert MARKUP in page.each("td.name", "e.textContent")
    assert page.each(".timeline .communication title", "e.textContent")[0].startswith(MARKUP)
    assert (page.each("img", "1"), page.each("script", "1")) == ([], [1])


def test_bars_are_drawn_to_scale(page):
    shares = page.each(".stack > div", "e.getBoundingClientRect().width / e.parentElement.clientWidth")
    assert [15 * share for share in shares] == pytest.approx([5, 7, 0.5, 2.5, 10, 2, 0.5, 2.5], abs=0.05)
    assert page.each(".chart polyline", "e.points.length") == [12, 12]


def test_the_timeline_has_the_ranks_on_one_clock_and_zooms(page):
    assert "Step 6 on one clock" in page.each("h2", "e.innerText")
    waiting, late = page.each(".timeline .communication", "e.getBoundingClientRect().toJSON()")
    assert waiting["right"] == pytest.approx(late["right"], abs=1)
    assert waiting["width"] / late["width"] == pytest.approx(8 / 3, rel=0.01)
    ticks = len(page.each(".axis span", "e.innerText"))
    page.press(".zoom input", END_KEY)
    zoomed = page.each(".timeline .communication", "e.getBoundingClientRect().width")[1]
    assert zoomed == pytest.approx(32 * late["width"], rel=0.01)
    assert len(page.each(".axis span", "e.innerText")) > 10 * ticks > 0
