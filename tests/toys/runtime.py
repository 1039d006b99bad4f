"""A toy runtime: plain processes at a low priority. As `bpfkit/host/runtimes/nice.py` it is complete."""

from bpfkit.host.runtimes.process import Process
from bpfkit.host.tools import Command, require


class Nice(Process):
    check_name = "nice"

    def describe(self, image):
        return "at a low priority"

    def examine(self, job, *, uses_gpus):
        return {"found": require("nice")}

    def command(self, launch):
        return Command(["nice", "-n", "7", *launch.argv])
