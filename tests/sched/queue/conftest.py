from contextlib import ExitStack

import pytest

from tests.harness import Workspace
from tests.harness.queue import Queue


@pytest.fixture
def serve(tmp_path):
    """`serve(*options)` starts a queue. With no inventory it runs its jobs on this machine."""
    with ExitStack() as stack:

        def start(*options, folder=tmp_path / "queue"):
            queue = Queue(Workspace(tmp_path / "project"), folder, options)
            stack.enter_context(queue.servers)
            queue.serve()
            stack.callback(queue.close)
            return queue

        yield start
