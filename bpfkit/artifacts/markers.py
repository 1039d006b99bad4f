"""Takes the author's machines out of text, and puts a reviewer's in.

Where a job may need a home, a user or a host, a marker such as `<home>` or `<node1>` keeps the place.
"""

import getpass
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from bpfkit.records.redaction import HIDDEN
from bpfkit.records.run import Run

HOME, USER = "<home>", "<user>"
_ANYONE = {"root", "user", "ubuntu", "admin", "nobody", "localhost"}
_MARKER = re.compile(r"<(home|user|node\d+)>")
_SOME_HOME = re.compile(r"(?<![\w.>/-])/(?:home|Users)/[\w.-]+")
_MAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}\b")
_STRING_OR_COMMENT = re.compile(
    r'''""".*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*''', re.S
)
_COMMENT = re.compile(r"(?<!\S)#[^\n]*")
_AUTHORS = re.compile(r"(?im)^\W*(authors?|maintainers?|(author_)?email)\b.*|^__(author|email)__.*")


class Mask:
    """`hosts` are in the order that gives them their new names: node1, node2 and so on."""

    def __init__(self, hosts: Sequence[str], runs: Sequence[Run], folder: Path) -> None:
        self.hosts = {name: f"node{number}" for number, name in enumerate(hosts, 1)}
        recorded = [host for run in runs for host in run.hosts]
        users = {getpass.getuser()}
        self._private = {socket.gethostname(): "node1"}  # what each name or address stands for
        for host in recorded:
            connection = host["connection"] or {}
            users |= set(filter(None, (host.get("user"), connection.get("user"))))
            if "emulation" not in connection:
                names = (host["name"], host.get("hostname"), host.get("address"), connection.get("address"))
                self._private |= dict.fromkeys(filter(None, names), self.hosts[host["name"]])
        for name, new in list(self._private.items()):
            if not _is_address(name):
                self._private.setdefault(name.partition(".")[0], new)
        self._private = {name: new for name, new in self._private.items() if _is_private(name)}
        self._users = users - _ANYONE
        self._folders = {str(folder), os.path.realpath(folder)} - {"/"}
        self._homes = {os.path.expanduser(f"~{user}") for user in users} | {str(Path.home())}
        self._homes = {home for home in self._homes if home.startswith("/") and home not in ("/", "/root")}

    def setting(self, text: str) -> str:
        """Mask a word of a command, a value or a path. A host called `adam` is not told from an optimizer."""
        text = _replaced(text, self._folders, lambda _: ".", r"(?<![\w./-])({})(?![\w.-])")
        text = _SOME_HOME.sub(
            HOME, _replaced(text, self._homes, lambda _: HOME, r"(?<![\w./-])({})(?![\w.-])")
        )
        text = re.sub(
            r"(?<![\w./-])/[\w./+@-]+|(?<=<home>)/[\w./+@-]+", lambda path: self._path(path[0]), text
        )
        distinct = [name for name in self._private if re.search(r"[\d.:]", name)]
        text = _replaced(text, distinct, lambda name: f"<{self._private[name]}>")
        return _replaced(text, self._users, lambda _: USER, r"(?<![\w.-])({})(?=@)")

    def prose(self, text: str) -> str:
        """Mask what only people read, and the names in records."""
        names = self._private | self.hosts
        return re.sub(r"<(node\d+)>", r"\1", _replaced(self.setting(text), names, names.__getitem__))

    def source(self, name: str, contents: bytes) -> bytes:
        """Mask a file of the code. In Python that is only within strings and comments."""
        text = os.fsdecode(contents)
        if name.endswith(".py"):
            text = _STRING_OR_COMMENT.sub(lambda found: self._of_python(found[0]), text)
        else:
            text = _COMMENT.sub(lambda found: self._comment(found[0]), self.setting(text))
        return os.fsencode(_AUTHORS.sub(lambda found: self._comment(found[0]), text))

    def image(self, name: str) -> str:
        """An image of the author's own is asked for, since no changed name would lead to it."""
        parts = set(re.split(r"[/:]", name))
        return HIDDEN if self.setting(name) != name or parts & {*self._users, *self._private} else name

    def left_in(self, contents: bytes) -> list[str]:
        """Find the names that stayed, because they may be words of the program."""
        words = set(re.findall(r"[\w-]+", os.fsdecode(contents)))
        return sorted(words & {*self._users, *self._private} - set(self.hosts.values()))

    def _of_python(self, text: str) -> str:
        return self._comment(text) if text.startswith(("#", '"""', "'''")) else self.setting(text)

    def _comment(self, text: str) -> str:
        text = _replaced(self.setting(_MAIL.sub(HIDDEN, text)), self._users, lambda _: HIDDEN)
        return _replaced(text, self._private, lambda name: f"<{self._private[name]}>")

    def _path(self, path: str) -> str:
        return _replaced(path, self._users, lambda _: USER, r"(?<![A-Za-z0-9])({})(?![A-Za-z0-9])")


def filled(text: str, hosts: Mapping[str, str]) -> str:
    """Put this machine's home and user, and these hosts, in place of the markers."""
    values = {"home": str(Path.home()), "user": getpass.getuser(), **hosts}
    return _MARKER.sub(lambda found: values.get(found[1], found[0]), text)


def _replaced(
    text: str, words: Iterable[str], by: Callable[[str], str], form: str = r"(?<![\w.<-])({})(?![\w-]|\.\w)"
) -> str:
    """Replace whole words in one pass, so that two names can change places."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(form.format(choices), lambda found: by(found[1]), text) if choices else text


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False


def _is_private(name: str) -> bool:
    return name not in _ANYONE and not (_is_address(name) and ipaddress.ip_address(name).is_loopback)
