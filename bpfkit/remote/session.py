"""One running copy of the host program on one host, which answers requests in turn."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from bpfkit.common.defaults import GRACE_S
from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.host.waking import wake_programs
from bpfkit.outages import ride_out
from bpfkit.protocol.frames import Call, Frame
from bpfkit.remote.transports import Unreachable, transport_of
from bpfkit.remote.wire import frames

_PROMPT = "@@bpfkit sudo"
# Sudo's prompt is watched for on standard output: sent unasked, the password would be read as a request.
_AS_ROOT = f'[ "$(id -u)" = 0 ] && exec "$@"; exec sudo -S -p "{_PROMPT}" -- "$@" 2>&1'
_GREETING_WITHIN_S = 90
_SHORTEST_PATIENCE_S = 10
_ENDS_WITHIN_S = 5
_LAST_LINES = 3


class Session:
    def __init__(self, host: Host, *, as_root: bool = False) -> None:
        self.host = host
        self.as_root = as_root
        self.wants_password = False
        self.busy = False
        self.python_tag: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._has_left_one_stuck = False
        self._awaits_request = False

    @property
    def is_open(self) -> bool:
        return self._process is not None and self._process.poll() is None and not self.wants_password

    def open(self) -> None:
        """Start the host program. Afterwards the session is open, or it `wants_password`."""
        ride_out(self._start)

    def _start(self) -> None:
        self.close()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (not a pipe: the SSH master would hold one open)
        self._socket, far_end = socket.socketpair()  # unlike pipes, it reads and writes with a time limit
        prefix = ["sh", "-c", _AS_ROOT, "sh"] if self.as_root else []
        try:
            command = transport_of(self.host).host_program(self.host, prefix)
            # In a session of its own, Ctrl-C does not take the connection that the clean-up needs.
            self._process = subprocess.Popen(
                command,
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            raise Problem(f"{error.filename} is not installed on this machine") from None
        finally:
            far_end.close()
        self._input, self._output = self._socket.makefile("wb"), self._socket.makefile("rb")
        self._greet()

    def give_password(self, password: str) -> None:
        self._write(password.encode() + b"\n")
        self._greet()
        if self.wants_password:
            self.close()
            raise Problem("sudo refused the password, and nothing was changed")

    def call(
        self, call: Call, on_event: Callable[[Mapping[str, object]], object] = lambda event: None
    ) -> Any:
        """Return the reply, whose type is that of the operation."""
        for frame in self._exchange(call):
            on_event(frame["event"])
        return self._reply

    def download(self, call: Call) -> Generator[bytes, None, None]:
        for frame in self._exchange(call):
            with self._patiently():
                data = self._output.read(frame["data"])
            if len(data) < frame["data"]:
                raise self._lost()
            yield data

    def close(self) -> None:
        """End the host program: at once if it is idle, and else when it next reads or writes."""
        process, self._process, self.wants_password = self._process, None, False
        if process is None:
            return
        if self._awaits_request and transport_of(self.host).ends_what_it_started:
            self._hang_up()  # the program stays for as long as anything that it has started
        else:
            self._cut_off(process)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_ENDS_WITHIN_S)
        self._awaits_request = False
        for stream in (self._input, self._output, self._socket, self._errors):
            with suppress(OSError):
                stream.close()

    def interrupt(self) -> None:
        """Make a call in progress fail. Another thread calls this."""
        if self._process and self.busy:
            self._cut_off(self._process)

    def _cut_off(self, process: "subprocess.Popen[bytes]") -> None:
        with suppress(PermissionError):  # sudo on this machine
            process.send_signal(signal.SIGKILL)
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _greet(self) -> None:
        heard = b""
        self.busy = True
        self._socket.settimeout(_GREETING_WITHIN_S)
        try:
            while frames.python_tag_in(heard) is None and _PROMPT.encode() not in heard:
                piece = self._output.read1()
                if not piece:
                    raise self._lost(heard.decode(errors="replace"))
                heard += piece
        except ConnectionError:
            raise self._lost(heard.decode(errors="replace")) from None
        except TimeoutError:
            self.close()
            transport_of(self.host).abandon_login(self.host)
            raise Unreachable(
                f"ran nothing in {_GREETING_WITHIN_S} s", "is its home folder's NFS stuck?"
            ) from None
        finally:
            self.busy = False
        self.python_tag = frames.python_tag_in(heard)
        self.wants_password = self.python_tag is None
        if not self.wants_password:
            self._begin()

    def _begin(self) -> None:
        self._socket.settimeout(max((self.host.grace_s or GRACE_S) / 2, _SHORTEST_PATIENCE_S))
        self._write(frames.program_for(self.python_tag))
        self._awaits_request = True
        if self._has_left_one_stuck:
            self._has_left_one_stuck = False
            self.call({"op": wake_programs.__name__, "host": self.host.settings(), "request": {}})

    @contextmanager
    def _patiently(self) -> Iterator[None]:
        """Give up on a host program that shows no sign of life. A busy one does, every few seconds."""
        try:
            yield
        except ConnectionError:
            raise self._lost() from None
        except TimeoutError:
            patience_s = self._socket.gettimeout()
            self.close()
            self._has_left_one_stuck = True
            raise Unreachable(f"bpfkit's program there gave no sign of life for {patience_s:g} s") from None

    def _exchange(self, call: Call) -> Iterator[Frame]:
        self.busy = True
        self._awaits_request = answered = False
        try:
            self._write(frames.encode(call))
            stray = b""
            while not answered:
                with self._patiently():
                    line = self._output.readline()
                if not line.endswith(b"\n"):
                    raise self._lost(stray.decode(errors="replace"))
                frame = frames.decode(line)
                if frame is None:
                    stray += line
                elif "reply" in frame or "error" in frame:
                    self._awaits_request = answered = True
                    self._reply = frames.reply_in(frame, call["op"])
                else:
                    yield frame
        finally:
            self.busy = False
            if not answered:
                self.close()

    def _write(self, data: bytes) -> None:
        with self._patiently(), suppress(ConnectionError):  # the read that follows finds out why
            self._input.write(data)
            self._input.flush()

    def _lost(self, heard: str = "") -> Problem:
        code = None
        with suppress(subprocess.TimeoutExpired):
            code = self._process.wait(_ENDS_WITHIN_S) if self._process else None
        said = (os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace") + heard).strip()
        self.close()
        if unreachable := transport_of(self.host).why_lost(self.host, code or 0, said):
            return unreachable
        said = transport_of(self.host).commands_words(said)
        lines = [line.strip() for line in said.splitlines() if line.strip()]
        last = lines[-1] if lines else f"exit code {code}"
        if self.as_root and "sudo" in said and f"{self.host.python}: command not found" not in last:
            return Problem(f"this needs root, and sudo did not give it ({last})", "ask the administrator")
        words = "; ".join(lines[-_LAST_LINES:]) or last
        if code == 127 or "command not found" in last:
            return Problem(
                f"{self.host.python} was not found or cannot start ({words})",
                "install it, or set ansible_python_interpreter",
            )
        return Problem(f"the host program ended early: {words}")
