"""One scheduler core, for the simulator and the live queue. A user's policy imports these names."""

from bpfkit.sched.allocation import Allocation
from bpfkit.sched.job import Job
from bpfkit.sched.order import Order, Tiresias
from bpfkit.sched.round import Round

__all__ = ["Allocation", "Job", "Order", "Round", "Tiresias"]
