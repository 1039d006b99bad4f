"""What the torch profiler is asked to record."""

from unittest.mock import Mock

import pytest

from bpfkit.job.rank import profilers


@pytest.mark.parametrize(("uses_cuda", "has_switch"), [(True, True), (True, False), (False, True)])
def test_waits_between_streams_are_recorded_where_they_can_be(monkeypatch, uses_cuda, has_switch):
    profiler, asked = pytest.importorskip("torch").profiler, Mock()
    monkeypatch.setattr(profiler, "profile", asked)
    real = profiler._ExperimentalConfig

    def config(**switches):
        real(**switches)  # The installed torch must know them.
        return switches

    monkeypatch.setattr(profilers, "active_cuda", lambda: uses_cuda)
    monkeypatch.setattr(profiler, "_ExperimentalConfig", config if has_switch else lambda: None)
    profilers.TorchProfiler().prepare()
    expected = {"enable_cuda_sync_events": True} if uses_cuda and has_switch else None
    assert asked.call_args.kwargs.get("experimental_config") == expected
