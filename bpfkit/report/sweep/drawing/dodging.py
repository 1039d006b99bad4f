"""Sets marks and error bars side by side where they would overprint. Pure, in shares of a panel."""

from collections.abc import Mapping

Which = tuple[int, bool]  # a curve, and whether its invalid runs are meant


def side_by_side(count: int, step: float, room: float) -> list[float]:
    """Give the shifts of some marks around their place. Together they take at most `room`."""
    step = min(step, room / count)
    return [step * (at - (count - 1) / 2) for at in range(count)]


def dodged(spans: Mapping[Which, tuple[float, float]], step: float, room: float) -> dict[Which, float]:
    """Shift the curves whose vertical spans touch at one level. The others keep their true place."""
    groups: list[list[Which]] = []
    reached = 0.0
    for curve, (low, high) in sorted(spans.items(), key=lambda item: item[1]):
        if groups and low <= reached:
            groups[-1].append(curve)
            reached = max(reached, high)
        else:
            groups.append([curve])
            reached = high
    shifts: dict[Which, float] = {}
    for group in groups:
        shifts.update(zip(sorted(group), side_by_side(len(group), step, room), strict=True))
    return shifts
