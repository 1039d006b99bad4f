"""The command line. Each module here parses, calls and prints, and imports heavy code only when it runs."""

import atexit
import gc
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from types import FrameType

import click

from bpfkit import __version__
from bpfkit.cli.arguments import own_arguments
from bpfkit.cli.output import fail, outlast_a_full_disk
from bpfkit.errors import BpfkitError

# Section of --help -> module -> its commands.
SECTIONS = {
    "Experiments": {
        "run": ["run"],
        "sweep": ["sweep"],
        "report": ["report", "merge"],
        "predict": ["predict"],
        "export": ["export"],
    },
    "Jobs, step by step": {
        "jobs": ["start", "status", "logs", "wait", "stop", "ls"],
        "collect": ["collect", "clean"],
    },
    "Conditions": {"gpu": ["gpu"], "network": ["tc", "mlnx", "ip", "net"], "conditions": ["reset"]},
    "Hosts": {
        "setup": ["init", "doctor", "authorize", "completion"],
        "shell": ["exec", "shell"],
        "image": ["image"],
        "lab": ["lab"],
    },
    "Scheduling": {"sim": ["sim"], "queue": ["queue"]},
}
MODULES = {name: module for group in SECTIONS.values() for module, names in group.items() for name in names}
INTERRUPTED = 130


class Commands(click.Group):
    """Loads only the module of the command that runs, and accepts its options before the verb too."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        module = importlib.import_module(f"bpfkit.cli.{MODULES[cmd_name]}")
        return next(
            value
            for value in vars(module).values()
            if isinstance(value, click.Command) and value.name == cmd_name
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            commands = [self.get_command(ctx, name) for names in modules.values() for name in names]
            with formatter.section(title):
                formatter.write_dl([(str(c.name), c.get_short_help_str(70)) for c in commands if c])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _verbs_first(ctx, self, args) or args)


def _verbs_first(ctx: click.Context, command: click.Command, args: list[str]) -> list[str] | None:
    """Reorder `-i FILE tc add 10` to `tc add -i FILE 10`. None if the words name no command."""
    if not isinstance(command, click.Group):
        return args
    for position, word in enumerate(args):
        if word == "--":
            break
        chosen = command.get_command(ctx, word)
        if chosen is None:
            continue
        reordered = _verbs_first(ctx, chosen, args[:position] + args[position + 1 :])
        if reordered is not None and _only_options(ctx, chosen, reordered, args[:position]):
            return [word, *reordered]
    return None


def _only_options(ctx: click.Context, command: click.Command, rest: list[str], words: list[str]) -> bool:
    """Whether `words` are whole options of the command that `rest` leads to, so that no value is a verb."""
    for verb in rest:
        if not isinstance(command, click.Group):
            break
        command = command.get_command(ctx, verb) or command
    options = [param for param in command.params if isinstance(param, click.Option)]
    with_value = {name for option in options if not (option.is_flag or option.count) for name in option.opts}
    remaining = iter(words)
    return all(
        word.startswith("-") and (word not in with_value or next(remaining, None) is not None)
        for word in remaining
    )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="bpfkit")
def cli() -> None:
    """Run distributed training under verified GPU clocks and network limits, and explain its traces."""


def _interrupt(_signal: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def _without_secrets(message: str) -> str:
    from bpfkit.records.redaction import without_secrets

    return without_secrets(message)


def main(argv: Sequence[str] | None = None) -> None:
    args = own_arguments() if argv is None else list(argv)
    as_json = "--json" in args[: args.index("--") if "--" in args else None]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a job's log may hold what this terminal cannot show
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            outlast_a_full_disk(stream)
    signal.signal(signal.SIGTERM, _interrupt)
    atexit.register(gc.freeze)  # a last search for garbage would add a tenth to a short command
    try:  # --sbatch repeats the arguments in the batch job
        sys.exit(cli.main(args, prog_name="bpfkit", standalone_mode=False, obj=args))
    except click.ClickException as error:
        message = _without_secrets(error.format_message())
        if as_json:
            fail(message, error.exit_code, as_json=True)
        is_safe = message == error.format_message()
        (error if is_safe else click.UsageError(message, getattr(error, "ctx", None))).show()
        sys.exit(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        fail("interrupted", INTERRUPTED, as_json=as_json)
    except BpfkitError as error:
        fail(_without_secrets(str(error)), error.exit_code, as_json=as_json)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        fail(f"{place}{error.strerror or error}", BpfkitError.exit_code, as_json=as_json)
