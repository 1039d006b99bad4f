"""The scenarios that only read declarations: of commands, of roles and of the Python API."""

import importlib.util
import inspect

import click
import yaml

import bpfkit
import bpfkit.sched
from bpfkit.cli import cli
from tests.contract.witness import CHECKOUT


def commands(witness):
    _note_command(witness, "bpfkit", cli)


def _note_command(witness, name, command):
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        witness.note_help(name, f"argument {position}", _traits(argument))
    for param in command.params:
        if isinstance(param, click.Option):
            witness.note_help(name, "options", _spellings(param))
            if isinstance(param.type, click.Choice):
                witness.note_help(name, f"values of {max(param.opts, key=len)}", param.type.choices)
    if isinstance(command, click.Group):
        context = click.Context(command)
        witness.note_help(name, "commands", command.list_commands(context))
        for verb in command.list_commands(context):
            _note_command(witness, f"{name} {verb}", command.get_command(context, verb))


def _traits(argument):
    """Say what an argument allows, so that allowing more only adds to the list."""
    traits = ["one"]
    if not argument.required:
        traits.append("none")
    if argument.nargs == -1:
        traits.append("many")
    return traits


def _spellings(option):
    """Spell it as `--flag`, `--name=X` or `--name=X...` (repeatable), and a short one as `-n/--name`."""
    names = [*option.opts, *option.secondary_opts]
    long_names = [name for name in names if name.startswith("--")]
    for name in names:
        if name not in long_names:
            yield from (f"{name}/{long_name}" for long_name in long_names)
        elif option.is_flag or option.count:
            yield name
        else:
            yield f"{name}=X"
            if option.multiple:
                yield f"{name}=X..."


def ansible(witness):
    playbooks = CHECKOUT / "playbooks"
    witness.note("playbooks", "files", [file.name for file in playbooks.glob("*.yml")])
    witness.note("playbooks", "action_plugins", [file.stem for file in playbooks.glob("action_plugins/*.py")])
    for file in sorted(CHECKOUT.glob("roles/*/meta/argument_specs.yml")):
        role = f"role {file.parents[1].name}"
        for entry, spec in yaml.safe_load(file.read_text())["argument_specs"].items():
            witness.note_help(role, entry, spec["options"])
            for name, option in spec["options"].items():
                if "choices" in option:
                    witness.note_help(role, f"values of {name}", option["choices"])


def python(witness):
    for package in (bpfkit, bpfkit.sched):
        witness.note(package.__name__, "names", [name for name in package.__all__ if getattr(package, name)])
    for name in ("run", "sweep", "load", "compare", "analyze", "predict", "steps", "log", "init_jax"):
        _note_parameters(witness, f"bpfkit.{name}", getattr(bpfkit, name))
    witness.note("bpfkit.InputError", "bases", [base.__name__ for base in bpfkit.InputError.__mro__[1:]])
    workloads = [f"bpfkit.job.workloads.{name}" for name in ("train", "train_jax", "allreduce")]
    witness.note("python -m", "modules", filter(importlib.util.find_spec, workloads))


def _note_parameters(witness, topic, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values(), 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            witness.note_help(topic, "takes", ["any other keyword"])
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            witness.note_help(topic, "takes", ["any number of arguments"])
            continue
        witness.note(topic, "keywords", [parameter.name])
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            witness.note(topic, f"position {position}", [parameter.name])
        if parameter.default is not parameter.empty:
            witness.note(topic, "optional", [parameter.name])
