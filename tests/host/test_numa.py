import os

from bpfkit.host import numa


def test_bus_ids_as_sysfs_has_them():
    spellings = ["00000000:3B:00.0", "0000:3B:00.0", "0000000A:01:00.0"]
    assert list(map(numa.sysfs_bus_id, spellings)) == ["0000:3b:00.0", "0000:3b:00.0", "000a:01:00.0"]


def test_a_gpu_of_a_dgx_a100_gets_its_whole_socket(tmp_path, monkeypatch):
    files = {
        "bus/pci/devices/0000:07:00.0/numa_node": "3",
        "bus/pci/devices/0000:08:00.0/numa_node": "-1",
        "devices/system/node/node3/cpulist": "48-63,176-191",
        "devices/system/cpu/cpu48/topology/core_siblings_list": "0-63,128-191",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(numa, "_SYS", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(2, 256)))
    assert numa.near_cpus("00000000:07:00.0") == [*range(2, 64), *range(128, 192)]
    assert numa.near_cpus("00000000:08:00.0") is None
