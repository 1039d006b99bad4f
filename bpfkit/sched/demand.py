"""The cores and memory that a job asks for with each GPU."""

from dataclasses import dataclass
from functools import lru_cache

from bpfkit.sched.capacity import SLACK, Capacity
from bpfkit.sched.job import Job
from bpfkit.sched.models import NOISE, Model


@dataclass(frozen=True, eq=False, slots=True)
class Demand:
    """The cores and memory for one GPU of a job, and the speed that they give.

    `cores_on` and `memory_gb_on` give them for each server, as their fair shares may differ.
    """

    cores: float
    memory_gb: float
    cores_on: tuple[float, ...]
    memory_gb_on: tuple[float, ...]
    speed: float = 1.0
    above_share: bool = False
    cut_back: bool = False


@lru_cache(maxsize=64)
def fair_demand(cluster: Capacity, cut_back: bool = False) -> Demand:
    least = cluster.least_cores, cluster.least_memory_gb
    return Demand(*least, cluster.fair_cores, cluster.fair_memory_gb, cut_back=cut_back)


@lru_cache(maxsize=4096)
def exact_demand(cluster: Capacity, cores: float, memory_gb: float, speed: float = 1.0) -> Demand:
    count = len(cluster.servers)
    return Demand(cores, memory_gb, (cores,) * count, (memory_gb,) * count, speed)


@lru_cache(maxsize=4096)
def flexible_demand(cluster: Capacity, cores: float, memory_gb: float, speed: float) -> Demand:
    """Make a demand that can be cut back to the fair share later.

    Above the share of one resource, it takes its share of the other too: a cut must only shrink it.
    """
    if cores <= cluster.least_cores and memory_gb <= cluster.least_memory_gb:
        return exact_demand(cluster, cores, memory_gb, speed)
    cores_on = tuple(max(cores, fair) for fair in cluster.fair_cores)
    memory_gb_on = tuple(max(memory_gb, fair) for fair in cluster.fair_memory_gb)
    return Demand(min(cores_on), min(memory_gb_on), cores_on, memory_gb_on, speed, above_share=True)


def relative_speed(cluster: Capacity, model: Model, cores: float, memory_gb: float) -> float:
    return model.speed(cores, memory_gb) / model.speed(cluster.least_cores, cluster.least_memory_gb)


def stated_demand(cluster: Capacity, job: Job) -> Demand:
    """Give what the job's owner asked for, with the fair share for whatever they left open."""
    cores = cluster.least_cores if job.cores_per_gpu is None else job.cores_per_gpu
    memory_gb = cluster.least_memory_gb if job.memory_gb_per_gpu is None else job.memory_gb_per_gpu
    return demand_at(cluster, job, cores, memory_gb)


def demand_at(cluster: Capacity, job: Job, cores: float, memory_gb: float) -> Demand:
    speed = relative_speed(cluster, job.model, cores, memory_gb) if job.model else 1.0
    return exact_demand(cluster, cores, memory_gb, speed)


def least_demand(cluster: Capacity, job: Job) -> Demand:
    """Give what the job is sure to get when it runs: what its owner stated, or else the fair share."""
    return stated_demand(cluster, job) if job.states_demand else fair_demand(cluster)


def best_demand(cluster: Capacity, job: Job) -> Demand:
    """Give what the job needs to run at its fastest."""
    if job.cores_per_gpu is None and job.memory_gb_per_gpu is None:
        return _best_for_model(cluster, job.model, job.gpus)
    return stated_demand(cluster, job)


def can_ever_run(cluster: Capacity, job: Job) -> bool:
    """Say whether the job would fit if the cluster were empty."""
    if job.gpus > cluster.gpus:
        return False
    room = _room_when_empty(cluster, least_demand(cluster, job))
    return fit_split(job.split, dict(enumerate(room))) is not None if job.split else job.gpus <= sum(room)


@lru_cache(maxsize=4096)
def _room_when_empty(cluster: Capacity, demand: Demand) -> tuple[int, ...]:
    per_server = zip(cluster.servers, demand.cores_on, demand.memory_gb_on, strict=True)
    return tuple(gpus_fed(s.gpus, s.cores, s.memory_gb, cores, memory) for s, cores, memory in per_server)


def fit_split(split: tuple[int, ...], room: dict[int, int]) -> tuple[tuple[int, int], ...] | None:
    """Give each part of a split the fullest server that holds it, out of those with this `room` for GPUs."""
    spots: dict[int, int] = {}
    for gpus in split:
        fitting = [server for server, free in room.items() if free >= gpus and server not in spots]
        if not fitting:
            return None
        spots[min(fitting, key=room.__getitem__)] = gpus
    return tuple(spots.items())


def gpus_fed(gpus: int, cores: float, memory_gb: float, cores_each: float, memory_gb_each: float) -> int:
    """Count how many of `gpus` these cores and this memory are enough for."""
    if cores_each * gpus > cores + SLACK:
        gpus = int((cores + SLACK) / cores_each) if cores > 0 else 0
    if memory_gb_each * gpus > memory_gb + SLACK:
        gpus = int((memory_gb + SLACK) / memory_gb_each) if memory_gb > 0 else 0
    return gpus


@lru_cache(maxsize=4096)
def _best_for_model(cluster: Capacity, model: Model | None, gpus: int) -> Demand:
    """Find the demand at which a model runs fastest on this many GPUs.

    A job gets at most one server's worth of cores and memory, unless that is below its fair share.
    """
    if model is None or not cluster.servers:
        return fair_demand(cluster)
    largest = max(cluster.servers, key=lambda server: (server.gpus, server.cores))
    cores = min(model.best_cores, largest.cores / gpus)
    memory_gb = min(model.best_memory_gb, largest.memory_gb / gpus)
    speed = relative_speed(cluster, model, model.best_cores, model.best_memory_gb)
    if (cores, memory_gb) != (model.best_cores, model.best_memory_gb):
        if gpus > largest.gpus:
            cores = min(model.best_cores, cluster.least_cores)
            memory_gb = min(model.best_memory_gb, cluster.least_memory_gb)
            speed = 1.0
        elif model.built_in and model.best_cores > cluster.least_cores:
            # Synergy's rule: the gain shrinks with the spare cores, whatever happens to the memory.
            speed = 1 + (speed - 1) * (cores - cluster.least_cores) / (model.best_cores - cluster.least_cores)
        else:
            speed = relative_speed(cluster, model, cores, memory_gb)
    demand = flexible_demand(cluster, cores, memory_gb, max(speed, 1.0))
    slower = relative_speed(cluster, model, demand.cores, demand.memory_gb) < 1 - NOISE
    return fair_demand(cluster) if slower or gpus > sum(_room_when_empty(cluster, demand)) else demand
