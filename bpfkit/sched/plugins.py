"""Policies from a user's own file, given as `mine.py:Mine`."""

import runpy
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bpfkit.errors import InputError
from bpfkit.sched.job import Job
from bpfkit.sched.order import Order
from bpfkit.sched.round import Round


def is_plugin(spec: str) -> bool:
    return spec.endswith(".py") or ".py:" in spec


def load_plugin(spec: str, *methods: str) -> Any:
    """Make an instance of the named class, which must have one of `methods`."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"{spec}: name the class too, as in {spec}:Mine")
    if not Path(file).is_file():
        raise InputError(f"{file}: no such file")
    try:
        defined = runpy.run_path(file, run_name="bpfkit_policy")
        found = defined.get(name)
        policy = found() if isinstance(found, type) else found
    except Exception as error:
        raise explain(error, [spec]) from error
    if policy is None:
        own = [key for key, value in defined.items() if getattr(value, "__module__", "") == "bpfkit_policy"]
        raise InputError(f"{file} does not define {name}; it defines {', '.join(own) or 'no class'}")
    if not any(hasattr(policy, method) for method in methods):
        raise InputError(f"{spec} needs a method `{methods[0]}`; see docs/reference/policies.md")
    return policy


def load_order(spec: str) -> Order:
    """Load an Order, any other class with `key`, or just a key function."""
    policy = load_plugin(spec, "key", "__call__")
    return policy if isinstance(policy, Order) else _ByKey(getattr(policy, "key", policy))


def explain(error: Exception, specs: Sequence[str]) -> InputError:
    """Turn a policy's error into one that names the line of the user's file at which it arose."""
    files = [spec.rpartition(":")[0] for spec in specs]
    if isinstance(error, SyntaxError):
        return InputError(f"{error.filename}, line {error.lineno}: {error.msg}")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else ", ".join(specs)
    return InputError(f"{place}: {type(error).__name__}: {error}")


class _ByKey(Order):
    def __init__(self, key: Callable[[Job, Round], Any]) -> None:
        self._key = key

    def key(self, job: Job, round: Round) -> Any:
        return self._key(job, round)
