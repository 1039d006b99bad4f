import pytest

from bpfkit.host import network, rdma


@pytest.mark.parametrize(
    ("variables", "offered"),
    [({}, ["mlx5_0", "cxi0"]), ({"NCCL_IB_DISABLE": "1"}, ["cxi0"]), ({"NCCL_NET": "Socket"}, [])],
)
def test_only_asking_for_sockets_turns_slingshot_off(tmp_path, monkeypatch, variables, offered):
    (tmp_path / "cxi0").mkdir()
    monkeypatch.setattr(rdma, "_SLINGSHOT", str(tmp_path))
    monkeypatch.setattr(network, "rdma_adapters", lambda: ["mlx5_0", "mlx5_1"])
    monkeypatch.setattr(rdma, "is_active", lambda adapter: adapter == "mlx5_0")
    assert rdma.offered_adapters(variables) == offered
