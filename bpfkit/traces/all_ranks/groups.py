"""Works out the sizes of groups that traces name but do not count, as NCCL's calls do under nsys."""

from collections import defaultdict

import numpy as np

from bpfkit.records.run import Run
from bpfkit.traces.decoding.messages import POINT_TO_POINT
from bpfkit.traces.one_rank.file_summary import FileSummary
from bpfkit.traces.spans import UNKNOWN


def count_members(summaries: list[FileSummary], run: Run | None) -> None:
    """Give a group the number of ranks that use it. That is its size only if all the run's ranks are here."""
    traced = defaultdict(set)
    users = defaultdict(set)
    for summary in summaries:
        traced[summary.origin.format].add(summary.rank)
        for key in summary.series:
            if key.group and key.group_size == UNKNOWN and key.op not in POINT_TO_POINT:
                users[summary.origin.format, key.group].add(summary.rank)
    for summary in summaries:
        if run is None or traced[summary.origin.format] != set(range(run.rank_count)):
            continue
        for key in [key for key in summary.series if key.group_size == UNKNOWN]:
            if members := len(users[summary.origin.format, key.group]):
                series, shares = summary.series.pop(key), summary.shares[key]
                size = np.where(shares == UNKNOWN, series.size, shares * members)
                summary.series[key._replace(group_size=members)] = series._replace(size=size)
