"""The measured steps' own times add up to the time that passed on the wall clock."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import counted, format_milliseconds, format_size
from bpfkit.host.checks import STEP_TIME, Doubt, EachHostCheck, failed, unchecked, warning, withheld
from bpfkit.host.conditions.links import LITTLE_BYTES
from bpfkit.host.evidence import Evidence
from bpfkit.host.timeline.numbering import lives_of

_TOLERANCE = 0.03
_JITTER_MS = 5.0  # the two clocks are not read at the same instant


class StepsAddUp(EachHostCheck):
    claim = "the measured steps' times add up to their wall time"
    order = 3

    def applies(self, evidence: Evidence) -> bool:
        return bool(evidence.measured_steps)

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        life = max(lives_of(evidence.logged_steps), key=len)
        steps = evidence.logged_steps.rows(life).in_phase("measured")
        rest = steps.after(1)
        timed_ms = sum(rest["ms"])
        allowed_ms = _TOLERANCE * timed_ms + _JITTER_MS
        if evidence.untimed_ms > allowed_ms:
            yield failed(
                f"JAX was still {format_milliseconds(evidence.untimed_ms)} behind when the loop ended, and "
                "that time is in no step. Give --steps, or call jax.block_until_ready in each step"
            )
        if not rest:
            yield unchecked("only one step was measured")
            return
        missing = steps["step"][-1] - steps["step"][0] - len(rest)
        if missing > 0:
            yield withheld(STEP_TIME, f"the log has a gap of {counted(missing, 'step')}; run the job again")
        if missing:  # fewer than none if a rank has begun anew, which `ran_once` tells of
            return
        wall_ms = 1000 * (steps.ended - steps["end"][0])
        outside_ms = wall_ms - timed_ms
        # A GPU that is behind the host at either end shifts its steps against the wall clock.
        if outside_ms < -allowed_ms - steps["late_ms"][-1]:
            yield withheld(
                STEP_TIME,
                f"the steps took {format_milliseconds(timed_ms)}, and the wall clock says "
                f"{format_milliseconds(wall_ms)}. The host's clock may have been set back; run it again",
            )
        elif outside_ms > allowed_ms + steps["late_ms"][0]:
            share = f"{outside_ms / wall_ms:.0%} of the measured time passed between loops of bpfkit.steps()"
            in_pauses = sum(rest["sent_in_pause_bytes"])
            if in_pauses > max(sum(rest["sent_bytes"]), LITTLE_BYTES):
                yield failed(
                    f"{share}, and most traffic ({format_size(in_pauses)}) was sent there, so the step time "
                    "lacks it. Move that exchange into the loop"
                )
            else:
                yield warning(f"{share}, and is in no figure")
