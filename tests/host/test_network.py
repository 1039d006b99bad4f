from bpfkit.host import network


def test_nfs_is_counted_once_for_each_export():
    mount = "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\tbytes:\t1 2 3 4 50 60 7 8 \n"
    assert network.parse_mountstats(mount * 2) == {"sent_bytes": 60, "received_bytes": 50}


def test_ipoib_is_not_rdma_and_roce_loses_nothing(tmp_path, monkeypatch):
    for adapter, nic, link_type in (("mlx5_0", "ib0", 32), ("mlx5_1", "eth1", 1)):
        files = {
            f"rdma/{adapter}/ports/1/counters/port_xmit_data": 250,  # in words of four bytes
            f"rdma/{adapter}/device/net/{nic}/type": link_type,
            f"net/{nic}/type": link_type,
            f"net/{nic}/statistics/tx_bytes": 900,
        }
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(network, "_RDMA", f"{tmp_path}/rdma")
    monkeypatch.setattr(network, "_NET", f"{tmp_path}/net")
    assert network.rdma_sent_bytes() == {"mlx5_0": 100, "mlx5_1": 1000}
