"""A toy transport, for `bpfkit/remote/transports/`: a shell on this machine that knows its host's name."""

from bpfkit.remote.transports import Transport


class Subshell(Transport):
    def command(self, host, shell_text, *, terminal=False):
        return ["env", "-u", "SSH_CONNECTION", f"REACHED_AS={host.name}", "sh", "-c", f"exec {shell_text}"]

    def why_lost(self, host, exit_code, said):
        return None
