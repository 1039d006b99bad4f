"""Guesses what a misspelt word was meant to be."""

from __future__ import annotations

from collections.abc import Iterable

from bpfkit.common.format import first_few


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    import difflib

    by_lower_case = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Offer the likely spelling of `word`, or else the choices."""
    names = list(known)
    if likely := closest(word, names):
        return f"Did you mean {likely!r}?"
    return f"Choose from: {first_few(names, 40)}"
