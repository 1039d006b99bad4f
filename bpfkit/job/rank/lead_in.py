"""When the first step of an unchanged script began.

Between making its optimizer and its first pass, a script may go on setting up, or already be fetching its
first batch. The next steps tell how much of that time is a step's own.
"""

from __future__ import annotations

import time

from bpfkit.job.rank import rank_info

_STEPS_COMPARED = 5


class LeadIn:
    def __init__(self) -> None:
        self._since = time.perf_counter()
        self._leads_s: dict[int, float] = {}

    def step_began(self) -> None:
        self._since = time.perf_counter()

    def work_began(self, step: int) -> None:
        if step > 1 + _STEPS_COMPARED:
            return
        self._leads_s[step] = time.perf_counter() - self._since
        first, *later = self._leads_s.values()
        if later:
            usual = sorted(later)[(len(later) - 1) // 2]
            rank_info.note(lead_in_ms=round(1000 * min(first, usual), 3))
