"""Notes the names that bpfkit shows to its users, and compares them with those of the release."""

import csv
import json
from collections import defaultdict
from pathlib import Path

import yaml

import bpfkit

PINNED = Path(__file__).with_name("pinned")
# That of the bpfkit under test, which is the release's while the contract is being recorded.
CHECKOUT = Path(bpfkit.__file__).parents[1]


class Witness:
    """Works in a project as a user does, and keeps the names that it sees by topic and by place."""

    def __init__(self, project):
        self.project = project
        self.names = defaultdict(lambda: defaultdict(set))

    def note(self, topic, place, names):
        self.names[topic][place].update(names)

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
        plain = {
            topic: {place: sorted(names) for place, names in sorted(places.items())}
            for topic, places in self.names.items()
        }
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
