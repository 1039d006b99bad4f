"""`exec`: the user's own command on all hosts."""

from collections.abc import Callable, Sequence

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.host import execute as on_host
from bpfkit.protocol.admin import Executed, ExecuteRequest, OutputPiece, Stream
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.replies import Replies

LinePrinter = Callable[[str, Stream, str], None]  # takes a host's name, the stream, and whole lines

_MOST_KEPT = 16 << 20  # characters from one host


class Finished(Executed):
    stdout: str
    stderr: str


class _Output:
    """One host's output: kept for folding, or passed on line by line."""

    def __init__(self, on_lines: LinePrinter | None) -> None:
        self._on_lines = on_lines
        self.kept: dict[Stream, str] = {"stdout": "", "stderr": ""}

    def add(self, host: Host, piece: OutputPiece) -> None:
        stream = piece["stream"]
        text = self.kept[stream] + piece["text"]
        if self._on_lines:
            cut = len(text) if len(text) > _MOST_KEPT else max(text.rfind("\n"), text.rfind("\r")) + 1
            self._on_lines(host.name, stream, text[:cut])
            text = text[cut:]
        elif len(text) > _MOST_KEPT:
            raise Problem(f"killed after {format_size(_MOST_KEPT)} of output", "use --stream for more")
        self.kept[stream] = text

    def pass_on_the_rest(self, host: Host) -> None:
        if self._on_lines:
            for stream, rest in self.kept.items():
                self._on_lines(host.name, stream, rest)
            self.kept = dict.fromkeys(self.kept, "")


def execute(
    cluster: Cluster,
    command: Sequence[str],
    *,
    run: str | None,
    sudo: bool,
    timeout_s: float | None,
    dry_run: bool,
    on_lines: LinePrinter | None = None,
) -> Replies[Finished]:
    """Run a command. A single word is read by a shell."""
    argv = ["sh", "-c", *command] if len(command) == 1 else list(command)
    request = ExecuteRequest(command=argv, run=run, sudo=sudo, timeout_s=timeout_s, dry_run=dry_run)
    as_root = sudo and not dry_run
    refused = cluster.become_root().failed if as_root else {}

    def run_on(host: Host) -> Finished:
        if host.name in refused:
            raise refused[host.name]
        output = _Output(on_lines)
        reply = cluster.call(host, on_host.execute, request, output.add, as_root=as_root)
        output.pass_on_the_rest(host)
        return {**reply, "stdout": output.kept["stdout"], "stderr": output.kept["stderr"]}

    return cluster.each(run_on)
