"""Notes the names that bpfkit shows to its users, and compares them with those of the release."""

import csv
import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import yaml

import bpfkit

PINNED = Path(__file__).with_name("pinned")
# That of the bpfkit under test, which is the release's while the contract is being recorded.
CHECKOUT = Path(bpfkit.__file__).parents[1]


@cache
def _documented():
    """Gather the words that the user docs set as code. One that ends in `_*` stands for all of its kind."""
    pages = [
        CHECKOUT / "README.md",
        *CHECKOUT.glob("docs/guides/*.md"),
        *CHECKOUT.glob("docs/reference/*.md"),
    ]
    code = [span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S)]
    return set(re.findall(r"\w+_\*|\w+", " ".join(code)))


def _is_documented(name):
    words = _documented()
    kinds = tuple(word.removesuffix("*") for word in words if word.endswith("*"))
    return name.startswith(kinds) or words.issuperset(re.findall(r"\w+", name))


class Witness:
    """Works in a project as a user does, and keeps the names that it sees by topic and by place."""

    def __init__(self, project):
        self.project = project
        self.names = defaultdict(lambda: defaultdict(set))
        self._in_help = set()

    def note(self, topic, place, names):
        self.names[topic][place].update(names)

    def note_help(self, topic, place, names):
        """Note names that are their own documentation, as in `--help` or a role's argument_specs.yml."""
        self.note(topic, place, names)
        self._in_help.add((topic, place))

    def note_keys(self, topic, value, place="."):
        """Note the keys of a JSON value at every depth. The items of a list share the place `NAME[]`."""
        if isinstance(value, list):
            for item in value:
                self.note_keys(topic, item, f"{place}[]")
        elif isinstance(value, dict) and value:
            self.note(topic, place, value)
            for key, item in value.items():
                self.note_keys(topic, item, f"{place.removesuffix('.')}.{key}")

    def note_columns(self, topic, path):
        with (self.project.folder / path).open(newline="") as file:
            self.note(topic, "columns", next(csv.reader(file)))

    def note_file(self, topic, path):
        self.note_keys(topic, json.loads((self.project.folder / path).read_text()))

    def json(self, verbs, *arguments, exit_code=0, topic=None, **options):
        """Run `bpfkit VERBS --json ARGUMENTS`, require its exit code, and note the keys of what it prints."""
        done = self.project(*verbs.split(), "--json", *arguments, check=False, **options)
        assert done.returncode == exit_code, f"{verbs} {arguments}:\n{done.stdout}{done.stderr}"
        self.note_keys(topic or verbs, done.json)
        return done.json

    def dry_run_and_json(self, verbs, *arguments, **options):
        self.json(f"{verbs} --dry-run", *arguments, **options)
        return self.json(verbs, *arguments, **options)

    def pin(self, name):
        """Write down the names that the release's users were told of. The others are free to change."""
        plain = {}
        for topic, places in self.names.items():
            for place, names in sorted(places.items()):
                shown = names if (topic, place) in self._in_help else filter(_is_documented, names)
                if shown := sorted(shown):
                    plain.setdefault(topic, {})[place] = shown
        text = yaml.safe_dump(plain, default_flow_style=None, sort_keys=False, width=110)
        (PINNED / f"{name}.yml").write_text(text)

    def missing(self, name):
        """List the pinned names that were not seen. One that is new is no concern."""
        pinned = yaml.safe_load((PINNED / f"{name}.yml").read_text())
        return [
            f"{topic}: {place}: {lost}"
            for topic, places in pinned.items()
            for place, names in places.items()
            for lost in names
            if lost not in self.names[topic][place]
        ]
