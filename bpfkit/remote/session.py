"""One running copy of the host program on one host, which answers requests in turn."""

import io
import os
import selectors
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from typing import IO, Any, cast

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.host.base import Json
from bpfkit.remote import ssh
from bpfkit.remote.wire import frames

_PROMPT = "@@bpfkit sudo"
# Sudo's prompt is watched for on standard output: sent unasked, the password would be read as a request.
_AS_ROOT = f'[ "$(id -u)" = 0 ] && exec "$@"; exec sudo -S -p "{_PROMPT}" -- "$@" 2>&1'
_SSH_FAILED = 255
_GREETING_WITHIN_S = 90


class HostProblem(BpfkitError):
    """What went wrong on one host, without the host's name."""

    def __init__(self, message: str, *, bad_input: bool = False) -> None:
        super().__init__(message)
        self.bad_input = bad_input


class Unreachable(HostProblem):
    needs_a_person = False


class Session:
    def __init__(self, host: Host, *, as_root: bool = False) -> None:
        self.host, self.as_root = host, as_root
        self.wants_password = False
        self.busy = False
        self.python_tag: str | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_open(self) -> bool:
        return self._process is not None and self._process.poll() is None and not self.wants_password

    def open(self) -> None:
        """Afterwards the session is open, or it `wants_password`."""
        self.close()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (not a pipe: the SSH master would hold one open)
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C does not take the connection that the clean-up needs.
            self._process = subprocess.Popen(
                self._command(), stdin=pipe, stdout=pipe, stderr=self._errors, start_new_session=True
            )
        except FileNotFoundError as error:
            raise HostProblem(f"{error.filename} is not installed on this machine") from None
        self._input, self._output = (
            cast(IO[bytes], self._process.stdin),
            cast(io.BufferedReader, self._process.stdout),
        )
        self._greet()

    def give_password(self, password: str) -> None:
        self._write(password.encode() + b"\n")
        self._greet()
        if self.wants_password:
            self.close()
            raise HostProblem("sudo refused the password, and nothing was changed")

    def call(self, op: str, request: Json, on_event: Callable[[Json], object] = lambda event: None) -> Json:
        for frame in self._exchange(op, request):
            if "event" in frame:
                on_event(frame["event"])
        return self._reply

    def download(self, op: str, request: Json) -> Generator[bytes, None, None]:
        """The data that an operation sends. Stopping early closes the session."""
        for frame in self._exchange(op, request):
            data = self._output.read(frame["data"])
            if len(data) < frame["data"]:
                raise self._lost()
            yield data

    def close(self) -> None:
        """Ends the host program too: at once if it is idle, and else when it next reads or writes."""
        process, self._process, self.wants_password = self._process, None, False
        if process is None:
            return
        self._kill(process)
        process.wait()
        for stream in (self._input, self._output, self._errors):
            with suppress(OSError):
                stream.close()

    def interrupt(self) -> None:
        """From another thread: make a call in progress fail."""
        if self._process and self.busy:
            self._kill(self._process)

    def _kill(self, process: "subprocess.Popen[bytes]") -> None:
        try:
            process.send_signal(signal.SIGKILL)
        except PermissionError:  # sudo on this machine
            self._input.close()

    def _command(self) -> list[str]:
        as_root = ["sh", "-c", _AS_ROOT, "sh"] if self.as_root else []
        if self.host.local:
            return [*as_root, *frames.argv(sys.executable), ""]
        return ssh.command(
            self.host, f"{shlex.join(as_root)} {frames.shell_command(self.host.python)}".strip()
        )

    def _greet(self) -> None:
        heard = b""
        self.busy = True
        try:
            while frames.python_tag_in(heard) is None and _PROMPT.encode() not in heard:
                if not self._speaks_soon():
                    self.close()
                    raise Unreachable(
                        f"ran nothing in {_GREETING_WITHIN_S} s; is its home folder's NFS stuck?"
                    )
                piece = self._output.read1()
                if not piece:
                    raise self._lost(heard.decode(errors="replace"))
                heard += piece
        finally:
            self.busy = False
        self.python_tag = frames.python_tag_in(heard)
        self.wants_password = self.python_tag is None
        if not self.wants_password:
            self._write(frames.program_for(self.python_tag))

    def _speaks_soon(self) -> bool:
        with selectors.DefaultSelector() as selector:
            selector.register(self._output, selectors.EVENT_READ)
            return bool(selector.select(_GREETING_WITHIN_S))

    def _exchange(self, op: str, request: Json) -> Iterator[Json]:
        self.busy, answered = True, False
        try:
            self._write(frames.request_frame(op, request))
            stray = b""
            while not answered:
                line = self._output.readline()
                if not line.endswith(b"\n"):
                    raise self._lost(stray.decode(errors="replace"))
                frame = frames.decode(line)
                if frame is None:
                    stray += line
                elif "reply" in frame or "error" in frame:
                    answered = True
                    self._reply = reply_of(frame)
                else:
                    yield frame
        finally:
            self.busy = False
            if not answered:
                self.close()

    def _write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # the read that follows finds out why
            self._input.write(data)
            self._input.flush()

    def _lost(self, heard: str = "") -> HostProblem:
        code = self._process.wait() if self._process else None
        said = (os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace") + heard).strip()
        self.close()
        if code == _SSH_FAILED or (code or 0) < 0:
            problem = Unreachable(ssh.explain(self.host, said))
            problem.needs_a_person = ssh.needs_a_person(said)
            return problem
        last = said.splitlines()[-1] if said else f"exit code {code}"
        if self.as_root and "sudo" in said and f"{self.host.python}: command not found" not in last:
            return HostProblem(f"this needs root, and sudo did not give it ({last}); ask the administrator")
        if code == 127 or "command not found" in last:
            return HostProblem(
                f"{self.host.python} was not found; install it, or set ansible_python_interpreter"
            )
        return HostProblem(f"the host program ended early: {last}")


def reply_of(answer: dict[str, Any]) -> Json:
    if "error" in answer:
        raise HostProblem(answer["error"], bad_input=bool(answer.get("bad_input")))
    reply: Json = answer["reply"]
    return reply
