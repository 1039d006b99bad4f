import os
import signal
import time

import pytest

from bpfkit import outages
from bpfkit.config.host import THIS_MACHINE
from bpfkit.remote.cluster import Cluster


def away():
    raise outages.Away("the scheduler does not answer")


def test_patience_is_spent_once_for_an_outage_and_is_whole_again_after_it(caplog):
    with outages.patience(0.1):
        for _ in range(2):
            with pytest.raises(outages.OutOfPatience, match="does not answer; gave up"):
                outages.ride_out(away)
        assert len(caplog.messages) == 1
        outages.ride_out(lambda: None)
        calls = iter([away, lambda: "answer"])
        assert outages.ride_out(lambda: next(calls)()) == "answer"
    assert len(caplog.messages) == 2


def test_giving_up_ends_the_command_and_is_not_held_against_a_host():
    with pytest.raises(outages.OutOfPatience):
        Cluster(THIS_MACHINE).each(lambda host: outages.ride_out(away))


def test_ctrl_c_ends_the_wait_of_a_hosts_thread():
    def interrupt_and_fail():
        os.kill(os.getpid(), signal.SIGINT)
        away()

    began = time.monotonic()
    with outages.patience(60), pytest.raises(KeyboardInterrupt):
        Cluster(THIS_MACHINE).each(lambda host: outages.ride_out(interrupt_and_fail))
    assert time.monotonic() - began < 60
