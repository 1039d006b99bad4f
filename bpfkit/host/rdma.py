"""Whether RDMA is there for a job to use."""

from __future__ import annotations

from collections.abc import Mapping

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import network


def is_active(adapter: str) -> bool:
    ports = f"/sys/class/infiniband/{adapter}/ports"
    return any("ACTIVE" in read_if_there(f"{ports}/{port}/state") for port in list_folder(ports))


def is_turned_off(variables: Mapping[str, str]) -> bool:
    return variables.get("NCCL_IB_DISABLE") == "1" or variables.get("NCCL_NET", "").lower() == "socket"


def offered_adapters(variables: Mapping[str, str]) -> list[str]:
    """List the adapters that NCCL is expected to find, in a job with these variables."""
    return [] if is_turned_off(variables) else list(filter(is_active, network.rdma_adapters()))
