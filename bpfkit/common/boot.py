"""The id of this machine's boot."""

from bpfkit.common.files import read_if_there

BOOT_ID = "/proc/sys/kernel/random/boot_id"
# An emulated host shows its own, or torch's RPC would take a peer's tensors straight from its memory.
OF_THE_MACHINE = "/run/.machine_boot_id"


def boot_id() -> str:
    return read_if_there(OF_THE_MACHINE) or read_if_there(BOOT_ID)
