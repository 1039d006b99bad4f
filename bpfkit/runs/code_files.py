"""Which of a folder's files are the job's code, and what is left behind that looks like code."""

import itertools
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bpfkit.common.defaults import ARTIFACT_MANIFEST
from bpfkit.common.files import read_if_there
from bpfkit.common.format import first_few
from bpfkit.common.lab_files import belongs_to_a_lab
from bpfkit.errors import InputError
from bpfkit.records.redaction import is_credential, is_credential_file
from bpfkit.records.run import Run

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_OURS, _GITS = ".bpfkitignore", ".gitignore"
_NEVER_SENT = {".git", "__pycache__", ".cache"}  # it may be a home folder
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_IMPORTABLE = (".py", ".so")
_NAMES_LOOKED_AT = 1000  # an ignored folder may be a data set


class Rule(NamedTuple):
    file: Path
    spec: "GitIgnoreSpec"


class CodeFiles:
    """A folder's files, without ignored ones, credentials, virtual environments, runs, exports and labs.

    As in git, .gitignore has no say over a file that is tracked.
    """

    def __init__(self, folder: Path, runs_dir: Path) -> None:
        self.folder, self.runs_dir = folder, runs_dir.resolve()
        self._tracked: set[Path] = set()  # with the folders that lead to them
        self._ignored_by_git: list[Path] = []
        self._links_out: list[Path] = []
        self._credentials: list[str] = []

    def __iter__(self) -> Iterator[Path]:
        return self._walk(self.folder, _rules_above(self.folder), only_tracked=False)

    def warnings(self, command: Iterable[str]) -> list[str]:
        """Word what the walk left behind and the job may need: what Python imports or the command names."""
        named = {self.folder / word.rpartition("=")[2] for word in " ".join(command).split()}
        named_files = set(filter(os.path.isfile, named))

        def names_of(paths: list[Path]) -> str:
            needed = (p for p in paths if _holds_code(p) or any(f.is_relative_to(p) for f in named_files))
            return first_few([str(path.relative_to(self.folder)) for path in needed], 5)

        warnings = []
        if ignored := names_of(self._ignored_by_git):
            warnings.append(
                f"warning: {_GITS} keeps {ignored} from the hosts. "
                f"In {_OURS}, a line `!PATH` sends it, and a line `PATH` ends this warning"
            )
        if self._credentials:
            warnings.append(
                f"{first_few(self._credentials, 5)} may hold credentials, and stayed behind. "
                f"In {_OURS}, a line `!PATH` sends it, and a line `PATH` ends this note"
            )
        if links := names_of(self._links_out):
            warnings.append(
                f"warning: what {links} links to is outside {self.folder}, and is not sent. "
                "Unless the hosts have it, copy it in or use a --workdir that holds both"
            )
        return warnings

    def _walk(self, folder: Path, inherited: list[Rule], only_tracked: bool) -> Iterator[Path]:
        rules = inherited + _rules_in(folder)
        ours = [rule for rule in rules if rule.file.name == _OURS]
        if folder == self.folder or (folder / ".git").exists():
            self._tracked |= _tracked_in(folder)
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            our_verdict = _is_ignored(path, is_folder, ours)
            is_never_sent = path.name in _NEVER_SENT or belongs_to_a_lab(path)
            if is_never_sent or our_verdict or (is_folder and self._is_no_code(path)):
                continue
            is_ignored = our_verdict is None and (only_tracked or bool(_is_ignored(path, is_folder, rules)))
            leads_on = is_folder and is_ignored and _holds_what_is_asked_for(path, ours)
            if _may_hold_credentials(path) and not _is_asked_for(path, is_folder, ours):
                self._credentials.append(str(path.relative_to(self.folder)))
            elif is_ignored and path not in self._tracked and not leads_on:
                self._ignored_by_git.append(path)
            elif is_folder:
                yield from self._walk(path, rules, only_tracked=is_ignored)
            elif path.is_symlink() or path.is_file():
                if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(
                    self.folder.resolve()
                ):
                    self._links_out.append(path)
                yield path

    def _is_no_code(self, folder: Path) -> bool:
        is_environment = any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
        is_an_export = os.path.exists(folder / ARTIFACT_MANIFEST)
        return is_environment or is_an_export or folder.resolve() == self.runs_dir


def left_behind(run: Run) -> str | None:
    """Explain a failure whose output names a file that is in the code's folder, and was not sent."""
    failure, code = run.result.get("failure"), run.record["code"]
    host = failure and run.host_named(failure["host"])
    if not (failure and host and code and code["folder"]) or host["workdir"] == code["folder"]:
        return None
    folder, output = Path(code["folder"]), failure["tail"]
    words = re.findall(r"[\w./+@-]+", output.replace(f"{host['workdir']}/", ""))
    names = {os.path.normpath(word) for word in words if not word.startswith(("/", ".."))}
    named = {folder / name for name in names if name != "." and os.path.exists(folder / name)}
    for sent in CodeFiles(folder, run.path.parent) if named and code["digest"] else ():
        named -= {sent, *sent.parents}
    left = sorted(
        str(path.relative_to(folder)) for path in named if path.is_file() or f"/{path.name}" in output
    )
    if not left:
        return None
    way = f"A line `!{left[0]}` in {_OURS}" if code["digest"] else "`--workdir .`"
    return (
        f"{first_few(left, 5)} is in {folder}, but was not sent to the hosts. "
        f"{way} sends it; large data belongs in a mount"
    )


def not_in_bpfkitignore(folder: Path, names: set[str]) -> set[str]:
    """Filter paths that no walk reaches. An absolute one is listed as it is."""
    ours = (rule.spec for rule in _rules_in(folder) if rule.file.name == _OURS)
    return names.difference(*(spec.match_files(names) for spec in ours))


def _may_hold_credentials(path: Path) -> bool:
    if path.name == "bpfkit.yml":
        return is_credential(path.name, read_if_there(str(path)))
    return is_credential_file(path.name)


def _is_asked_for(path: Path, is_folder: bool, ours: list[Rule]) -> bool:
    """Tell whether a `!` line matches this very name. One that sends a whole folder does not."""
    for rule in ours:
        name = path.relative_to(rule.file.parent).as_posix() + ("/" if is_folder else "")
        for pattern in rule.spec.patterns:
            last_part = str(pattern.pattern).strip().rstrip("/").rpartition("/")[2].lstrip("!")
            is_by_name = last_part.strip("*") and fnmatchcase(path.name, last_part)
            if pattern.include is False and is_by_name and pattern.match_file(name):
                return True
    return False


def _holds_what_is_asked_for(folder: Path, ours: list[Rule]) -> bool:
    """Tell whether a `!PATH` leads through a folder. Git would not look into one that it ignores."""
    return any(
        str(pattern.pattern).lstrip("!/").startswith(f"{folder.relative_to(rule.file.parent).as_posix()}/")
        for rule in ours
        for pattern in rule.spec.patterns
        if pattern.include is False
    )


def _tracked_in(folder: Path) -> set[Path]:
    """Ask git for the files that it tracks though an ignore file names them. Without git there are none."""
    listed = b""
    with suppress(FileNotFoundError):
        command = ["git", "-C", str(folder), "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
        listed = subprocess.run(command, capture_output=True).stdout
    files = [folder / os.fsdecode(name) for name in listed.split(b"\0") if name]
    return {path for file in files for path in (file, *file.parents)}


def _holds_code(path: Path) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return any(entry.name.endswith(_IMPORTABLE) for entry in itertools.islice(entries, _NAMES_LOOKED_AT))
    return path.name.endswith(_IMPORTABLE)


def _rules_in(folder: Path) -> list[Rule]:
    from pathspec import GitIgnoreSpec

    rules = []
    for file in filter(Path.is_file, (folder / _GITS, folder / _OURS)):
        try:
            lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
            rules.append(Rule(file, GitIgnoreSpec.from_lines(lines)))
        except ValueError as error:
            raise InputError(f"{file}: {error}") from None
    return rules


def _rules_above(folder: Path) -> list[Rule]:
    """Gather the rules of the repository around a folder, unless they ignore it altogether."""
    rules: list[Rule] = []
    for path in (folder, *folder.parents):
        if path != folder:
            rules = _rules_in(path) + rules
        if (path / ".git").exists():
            return [] if _is_ignored(folder, True, rules) else rules
    return []


def _is_ignored(path: Path, is_folder: bool, rules: list[Rule]) -> bool | None:
    """Ask the rules. The nearest one that has an opinion decides, and None means that none has."""
    ending = "/" if is_folder else ""
    verdicts = (
        spec.check_file(path.relative_to(file.parent).as_posix() + ending).include
        for file, spec in reversed(rules)
    )
    return next((verdict for verdict in verdicts if verdict is not None), None)
