from bpfkit.host import network


def test_nfs_is_counted_once_for_each_export():
    mount = "device s:/x mounted on /x with fstype nfs4 statvers=1.1\n\tbytes:\t1 2 3 4 50 60 7 8 \n"
    assert network.parse_mountstats(mount * 2) == {"sent_bytes": 60, "received_bytes": 50}
