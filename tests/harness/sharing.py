"""Tests run side by side on few cores, so their jobs get `--shared-cores`, by whichever way they start.

A test that is marked `own_cores` goes without.
"""

import functools
import re
from itertools import takewhile

FLAG = "--shared-cores"
_VERBS = ("run", "start", "sweep", "submit")
_IN_SHELL_TEXT = re.compile(rf"\bbpfkit (run|start|sweep|queue submit)(?! {FLAG})(?=\s|$)")

is_on = True


def in_words(arguments):
    """Add the flag to a command line that starts a job."""
    words = list(map(str, arguments))
    at = 0
    while at < len(words) and words[at].startswith("-"):  # options may precede the verb
        at += 2 if words[at] in ("-i", "-c") else 1
    at += words[at : at + 2] == ["queue", "submit"]
    is_given = FLAG in takewhile("--".__ne__, words)
    if is_on and not is_given and at < len(words) and words[at] in _VERBS:
        words.insert(at + 1, FLAG)
    return words


def in_shell_text(text):
    return _IN_SHELL_TEXT.sub(rf"\g<0> {FLAG}", text) if is_on else text


def in_settings(settings, key="shared_cores"):
    return {key: True, **settings} if is_on else settings


def in_calls_of(function):
    return functools.wraps(function)(
        lambda *arguments, **settings: function(*arguments, **in_settings(settings))
    )
