"""Several real hosts on one Linux machine, each in its own namespaces."""

from bpfkit.lab.lab import Lab
from bpfkit.lab.options import LabOptions
from bpfkit.lab.requirements import missing_packages, why_unavailable

__all__ = ["Lab", "LabOptions", "missing_packages", "why_unavailable"]
