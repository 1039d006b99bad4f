"""Where in a rank's output each step begins."""

from __future__ import annotations

from bpfkit.job.rank.rank_settings import RankSettings


class OutputMarks:
    def __init__(self, settings: RankSettings) -> None:
        self._settings = settings

    def mark(self, step: int) -> None:
        """Note that all further output is of this step."""
