import threading
import time

import pytest

from bpfkit.config.host import Host, Inventory
from bpfkit.remote.cluster import Cluster


def test_no_work_outlives_a_ctrl_c_that_breaks_into_the_start_of_its_thread(monkeypatch):
    begun, ended = threading.Event(), threading.Event()
    start = threading.Thread.start

    def start_and_be_interrupted(thread):
        start(thread)
        begun.wait()
        raise KeyboardInterrupt

    def work(host):
        begun.set()
        time.sleep(0.1)
        ended.set()

    monkeypatch.setattr(threading.Thread, "start", start_and_be_interrupted)
    with pytest.raises(KeyboardInterrupt):
        Cluster(Inventory(hosts=(Host(name="node1"),))).each(work)
    assert ended.is_set()
