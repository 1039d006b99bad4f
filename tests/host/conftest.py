import sys

import pytest


@pytest.fixture(autouse=True)
def _started_as_the_host_program(monkeypatch):
    """Its one argument is $SSH_CONNECTION, which is empty on this machine."""
    monkeypatch.setattr(sys, "argv", ["-c", ""])
