"""Whether RDMA is there for a job to use: InfiniBand's and RoCE's adapters, or Slingshot's cards."""

from __future__ import annotations

from collections.abc import Mapping

from bpfkit.common.files import list_folder, read_if_there
from bpfkit.host import network

_SLINGSHOT = "/sys/class/cxi"


def is_active(adapter: str) -> bool:
    ports = f"/sys/class/infiniband/{adapter}/ports"
    return any("ACTIVE" in read_if_there(f"{ports}/{port}/state") for port in list_folder(ports))


def is_slingshot(adapter: str) -> bool:
    return adapter.startswith("cxi")


def offered_adapters(variables: Mapping[str, str]) -> list[str]:
    """List the adapters that NCCL is expected to find, in a job with these variables.

    It reaches Slingshot through a plugin, on which NCCL_IB_DISABLE has no effect.
    """
    if variables.get("NCCL_NET", "").lower() == "socket":
        return []
    with_verbs = [] if variables.get("NCCL_IB_DISABLE") == "1" else network.rdma_adapters()
    return [*filter(is_active, with_verbs), *list_folder(_SLINGSHOT)]
