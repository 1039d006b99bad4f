"""Traces that show less than the hosts sent."""

import json

import pytest

from bpfkit.report.run.verdict import verdict
from bpfkit.traces.analysis import measure, read_model
from bpfkit.traces.replay.program import NotReplayable
from tests.report.replayable import events
from tests.traces.synthetic import write_run

SHOWN = 10**6  # A ring of two sends the whole megabyte out of each host.


def run_that_sent(folder, sent_by_rank, traces=None):
    write_run(folder, traces or events(), step_ms=100)
    for rank, sent in enumerate(sent_by_rank):
        line = {"ms": 100, "phase": "profiled", "traced": True, "sent_bytes": sent}
        log = "".join(f"{json.dumps(line | {'step': step})}\n" for step in range(4))
        (folder / f"hosts/node{rank}/rank{rank}.steps.jsonl").write_text(log)
    return folder


@pytest.mark.parametrize("sent", [(SHOWN, SHOWN), (4 * SHOWN, 4 * SHOWN), (SHOWN, 100 * SHOWN), (0, 0)])
def test_overhead_one_busy_host_and_rdma_withhold_nothing(tmp_path, sent):
    analysis = measure(run_that_sent(tmp_path, sent))
    assert analysis.bus_bps == pytest.approx(8 * SHOWN / 0.02, rel=0.01)
    assert analysis.critical_path.step_ms == pytest.approx(100, rel=0.01)


def test_far_more_traffic_withholds_rates_the_path_and_predictions(tmp_path):
    analysis = measure(run_that_sent(tmp_path, (20 << 20, 30 << 20)))
    assert (analysis.bus_bps, analysis.link_bps, analysis.critical_path) == (None, None, None)
    [row] = analysis.collectives
    assert (row.size_bytes, row.bus_bps) == (SHOWN, None)
    assert "not traced" in row.unavailable["bus_bps"]
    assert (
        "Each host sent at least 20 MiB in a profiled step, and the traces show 976.6 KiB"
        in verdict(analysis)[1]
    )
    assert analysis.mean.exposed_comm_ms == pytest.approx(20, rel=0.01)
    with pytest.raises(NotReplayable, match="measure with `bpfkit sweep`"):
        read_model(tmp_path)


def test_a_rank_without_a_trace_may_have_sent_the_rest(tmp_path):
    run_that_sent(tmp_path, (20 * SHOWN, 20 * SHOWN))
    (tmp_path / "hosts/node1/rank1.pt.trace.json").unlink()
    assert measure(tmp_path).untraced_traffic is None


def test_a_job_whose_traces_show_none_of_its_traffic_is_not_called_bound_by_compute(tmp_path):
    silent = [[one for one in own if "reduce" not in one["name"]] for own in events()]
    analysis = measure(run_that_sent(tmp_path, (SHOWN, SHOWN), silent))
    said = " ".join(verdict(analysis))
    assert (analysis.mean.step_ms, analysis.mean.compute_ms, analysis.mean.comm_ms) == (100, None, None)
    assert "the traces show none of that" in said
    assert "bound by compute" not in said
