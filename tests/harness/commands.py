"""Running the real command line, and waiting for what it sets off."""

import io
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import pytest

from bpfkit.cli import main
from tests.harness import sharing

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_S = 300
# What travels into jobs is tested on Python 3.8, once scripts/other-pythons has installed it.
OLDEST_PYTHON = str(next(ROOT.glob(".envs/oldest-python/bin/python"), sys.executable))


class Result(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


class Background(subprocess.Popen):
    """A command in its own session. Leaving its `with` block kills what is left of its process group."""

    def signal_group(self, number=signal.SIGINT):
        """Signal the whole process group, as a terminal does on Ctrl-C."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def finish(self, input=None, timeout=TIMEOUT_S):
        try:
            stdout, stderr = self.communicate(input, timeout)
        except subprocess.TimeoutExpired as late:
            self.signal_group(signal.SIGKILL)
            said = b"".join(stream or b"" for stream in (late.stdout, late.stderr)).decode(errors="replace")
            raise AssertionError(f"{self.args} still ran after {timeout} s:\n{said}") from None
        return Result(self.args, self.returncode, stdout, stderr)

    def __exit__(self, *exception):
        if self.poll() is None:
            self.signal_group(signal.SIGKILL)
        return super().__exit__(*exception)


def _environment(changes):
    wanted = {**os.environ, "BPFKIT_INVENTORY": None, **(changes or {})}
    return {name: str(value) for name, value in wanted.items() if value is not None}


def spawn(*args, cwd, env=None, **popen_options):
    """Start `bpfkit ARGS`. `env` adds to the environment, and a value of None removes a variable."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return Background(
        [sys.executable, "-m", "bpfkit", *sharing.in_words(args)],
        cwd=cwd,
        env=_environment(env),
        text=True,
        errors="replace",
        start_new_session=True,
        **streams | popen_options,
    )


def bpfkit(*args, cwd, env=None, input=None, check=True, timeout=TIMEOUT_S):
    """Run `bpfkit ARGS` to its end. With `check`, any exit code but 0 fails the test and shows the output."""
    stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
    with spawn(*args, cwd=cwd, env=env, stdin=stdin) as process:
        result = process.finish(input, timeout)
    if check and result.returncode != 0:
        command = " ".join(map(str, args))
        raise AssertionError(f"`bpfkit {command}` gave {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def in_process(*args, cwd, env=None):
    """Run `bpfkit ARGS` without starting another Python, for a command that ends before it reaches a host."""
    argv, stdout, stderr = sharing.in_words(args), io.StringIO(), io.StringIO()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with (
            chdir(cwd),
            mock.patch.dict(os.environ, _environment(env), clear=True),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            pytest.raises(SystemExit) as stopped,
        ):
            main(argv)
    finally:
        signal.signal(signal.SIGTERM, on_sigterm)
    return Result(argv, stopped.value.code or 0, stdout.getvalue(), stderr.getvalue())


def write_training_script(path, script):
    """Collecting garbage as a framework loads and ends would take a third of most of these scripts' time."""
    is_heavy = "torch" in script or "jax" in script
    lazy_collector = "import atexit, gc; gc.set_threshold(10**6); atexit.register(gc.freeze)\n"
    path.write_text((lazy_collector if is_heavy else "") + textwrap.dedent(script))


def eventually(predicate, timeout=60, interval=0.1):
    """Poll until `predicate()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{predicate.__qualname__} still gave {value!r} after {timeout} s")
        time.sleep(interval)
    return value
