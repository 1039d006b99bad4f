"""Readers for the values that bpfkit.yml, flags and host variables have in common."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from bpfkit.common import image_names
from bpfkit.common.parse import parse_gpus, parse_mount, parse_number
from bpfkit.config.host import Gpus, Mount
from bpfkit.config.job import Wish
from bpfkit.config.ranges import expand, split_list
from bpfkit.config.value import Value
from bpfkit.host.conditions.links import limiters
from bpfkit.host.conditions.quantity import Quantity
from bpfkit.host.runtimes import RUNTIMES

T = TypeVar("T")

# For each key, the field that it sets and how to read it.
Keys = Mapping[str, tuple[str, Callable[[Value], object]]]


def read_fields(given: Mapping[str, Value], keys: Keys) -> dict[str, object]:
    return {field: read(given[key]) for key, (field, read) in keys.items() if key in given}


def read_name(value: Value) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name := value.text()):
        value.fail(
            f"{name!r} cannot name a folder and a container. "
            "Use up to 64 letters, digits, '_', '.' and '-', starting with a letter or digit"
        )
    return name


def read_interface(value: Value) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,14}", name := value.text(), re.ASCII) or re.fullmatch(r"[\d.]+", name):
        value.fail(f"{name!r} is not an interface's name. Write one such as ib0; `ip address` lists them")
    return name


def read_image(value: Value) -> str:
    if image_names.is_path(image := value.text()) or image_names.split_archive(image):
        return image_names.from_folder(image, str(value.base))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@+-]*", image):
        value.fail(f"{image!r} is not an image's name. Write one such as my-torch:1")
    return image


def read_runtime(value: Value) -> str:
    return value.choice(RUNTIMES.names())


def read_limiter(value: Value) -> str:
    return value.choice(limiters())


def read_mounts(value: Value, *, allow_relative: bool = True) -> tuple[Mount, ...]:
    base = str(value.base.absolute()) if allow_relative else None
    mounts: dict[str, Mount] = {}
    for item in value.items():
        mount = Mount(**item.parse(lambda text: parse_mount(text, base)))
        if mounts.setdefault(mount.target, mount) != mount:
            item.fail(f"two mounts have the target {mount.target}")
    return tuple(mounts.values())


def read_gpus(value: Value) -> Gpus:
    return value.holding(",".join(value.texts()) or "none").parse(parse_gpus)


def read_gpus_by_host(value: Value) -> tuple[Gpus | None, dict[str, Gpus]]:
    """Read the default and each host's own, from a mapping or from texts such as 0-3,node2=0,1."""
    if isinstance(value.data, dict):
        return _by_host(value.data.items(), read_gpus)
    if not any("=" in text for text in value.texts()):
        return read_gpus(value), {}
    pairs: list[tuple[str, Value]] = []
    for item in value.items():
        first, *named = re.split(r"(?:^|,)\s*((?:\[[^\[\]]*\]|[^,=\[])+)=", item.text())
        texts = [("default", first)] if first else []
        texts += zip(named[::2], named[1::2], strict=True)
        pairs += [(host.strip(), item.holding(text)) for host, text in texts]
    return _by_host(pairs, read_gpus)


def read_wish(value: Value, quantity: Quantity) -> Wish:
    """Read a quantity. One that may differ by host takes a mapping too, or texts such as 10,node2=1."""
    if not quantity.per_host:
        return Wish(value.parse(quantity.parse))
    return Wish(*_amounts_by_host(value, quantity.parse, quantity.example))


def read_cpus(value: Value) -> tuple[float | None, dict[str, float | None]]:
    return _amounts_by_host(value, parse_cores, "16")


def parse_cores(text: str) -> float | None:
    return None if text.lower() == "unlimited" else parse_number(text)


def _amounts_by_host(
    value: Value, parse: Callable[[str], float | None], example: str
) -> tuple[float | None, dict[str, float | None]]:
    if isinstance(value.data, dict):
        pairs = list(value.data.items())
    else:
        pairs = [pair for item in value.items() for pair in _host_pairs(item, example)]
    return _by_host(pairs, lambda item: item.parse(parse))


def _host_pairs(item: Value, example: str) -> list[tuple[str, Value]]:
    pairs = []
    for index, text in enumerate(split_list(item.text(), ",") or [item.text()]):
        host, equals, amount = text.rpartition("=")
        if index and not equals:
            item.fail(
                f"{item.text()!r} must give the common value first and once, as in {example},node2=VALUE. "
                "Write a fraction as 2.5; to compare values, use `bpfkit sweep`"
            )
        pairs.append((host.strip() if equals else "default", item.holding(amount)))
    return pairs


def _by_host(pairs: Iterable[tuple[str, Value]], read: Callable[[Value], T]) -> tuple[T | None, dict[str, T]]:
    settings: dict[str, T] = {}
    for pattern, value in pairs:
        for host in value.holding(pattern).parse(expand):
            if host in settings:
                value.fail(f"{host!r} is given twice")
            settings[host] = read(value)
    return settings.pop("default", None), settings
