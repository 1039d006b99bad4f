"""What marks a check whose failure says nothing about the job or its conditions."""

from __future__ import annotations


class Disturbance:
    """A check for something that nobody asked for. A sweep runs a point again if one of these fails."""

    passes = True  # so a sweep waits for that. Otherwise the job itself may be the cause, and uses up a retry
