"""Asking for a run's results over connections that break."""

import os
import signal

import bpfkit
from bpfkit.remote.session import Session


def test_a_connection_that_drops_as_the_result_is_asked_for_loses_no_host(here, monkeypatch):
    asked, call = [], Session.call

    def drop_the_first(session, request, *rest):
        if request["op"] == "job_result":
            asked.append(request)
            if len(asked) == 1:
                os.kill(session._process.pid, signal.SIGKILL)
        return call(session, request, *rest)

    monkeypatch.setattr(Session, "call", drop_the_first)
    monkeypatch.chdir(here.folder)
    monkeypatch.delenv("BPFKIT_INVENTORY", raising=False)
    result = bpfkit.run(["true"]).result

    assert (result["state"], result["reasons"]) == ("finished", [])
    assert len(asked) == 2
