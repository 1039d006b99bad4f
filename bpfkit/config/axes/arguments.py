"""An argument of the job's command."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from bpfkit.config.axes import Point, Variation
from bpfkit.config.axes._named import NamedAxis
from bpfkit.config.value import Value
from bpfkit.errors import InputError


class Arguments(NamedAxis):
    order = 50
    key = parameter = "args"
    column = "arg:"
    help = "an argument of the job, or {NAME} in its command."

    @property
    def flag(self) -> str:
        return "--arg"

    def check_name(self, name: str, at: Value) -> None:
        if len(name.split()) != 1:
            at.fail(f"{name!r} is not an argument's name. Write one such as --batch-size")

    def apply(self, variation: Variation, point: Point) -> Variation:
        command = with_arguments(variation.job.command, self.levels_in(point))
        return variation._replace(job=replace(variation.job, command=command))


def with_arguments(command: Sequence[str], arguments: Mapping[str, str]) -> tuple[str, ...]:
    """Put the arguments' values into the command.

    A value takes the place of {NAME}, or of the value that the command has, or is added as an option.
    """
    marked = {f"{{{name}}}": value for name, value in arguments.items()}
    placeholder = re.compile("|".join(map(re.escape, marked)) or "(?!)")
    words = [placeholder.sub(lambda found: marked[found[0]], word) for word in command]
    for name, value in arguments.items():
        if any(f"{{{name}}}" in word for word in command):
            continue
        option = name if name.startswith("-") else f"--{name}"
        places = [
            at
            for at, word in enumerate(command)
            if word == option or word.startswith((f"{option}=", f"{name}="))
        ]
        for at in places:
            if command[at] != option:
                words[at] = f"{command[at].partition('=')[0]}={value}"
            elif at + 1 < len(command) and not command[at + 1].startswith("--"):
                words[at + 1] = value
            else:
                raise InputError(f"the command has {option} with no value; give it one, or leave it out")
        if not places:
            words += [*_way_into_a_script(words, name), option, value]
    return tuple(words)


def _way_into_a_script(command: Sequence[str], name: str) -> list[str]:
    """Find the words that an option needs before it to reach a shell's script.

    `sh -c SCRIPT` takes the next word for $0, and ignores the rest unless the script asks for them.
    """
    at = _place_of_script(command)
    if at is None:
        return []
    if not re.search(r"\$\{?[@*]", command[at]):
        raise InputError(f"a shell's script would never see {name}; write {{{name}}} where its value belongs")
    return ["sh"] if at == len(command) - 1 else []


def _place_of_script(command: Sequence[str]) -> int | None:
    for shell in (at for at, word in enumerate(command) if re.fullmatch(r"(\S*/)?(a|ba|da|k|z)?sh", word)):
        at, has_script = shell + 1, False
        while at < len(command) and command[at].startswith(("-", "+")):
            has_script |= bool(re.fullmatch(r"-\w*c\w*", command[at]))
            at += 2 if re.fullmatch(r"[-+]\w*[oO]\w*|--rcfile|--init-file", command[at]) else 1
        if has_script and at < len(command):
            return at
    return None
