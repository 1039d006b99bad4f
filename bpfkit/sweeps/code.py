"""Notices that a sweep's code has changed.

Hosts keep the code that they were sent. Other code is *live*: the job reads it where it lies, in a mount or
in this machine's folder. That can change at any time, and the job may write files of its own among it.
"""

import itertools
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from bpfkit.common.files import read_if_there
from bpfkit.common.format import first_few
from bpfkit.config.host import Host
from bpfkit.config.project import Project
from bpfkit.errors import InputError
from bpfkit.host.jobs.live_code import PROGRAMS, SETTINGS, stamp_mounted_code, stamp_of
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.live_code import Places, Stamp
from bpfkit.records.redaction import credentials_in, is_credential_file, without_secrets
from bpfkit.remote.cluster import Cluster
from bpfkit.runs import job_spec, workdir
from bpfkit.runs.code_files import not_in_bpfkitignore
from bpfkit.runs.inputs import JobInputs
from bpfkit.sweeps.digests import seal
from bpfkit.sweeps.identity import NO_CODE, Identity
from bpfkit.sweeps.snapshot import Gathered, names_in_place, through_links, uses_folder

CHANGED = "the code has changed"
_FOR_PEOPLE = (
    *(".log", ".out", ".err", ".md", ".rst", ".tex", ".html", ".pdf", ".png", ".svg", ".ipynb"),
    *(".gitignore", ".bpfkitignore", ".swp", "~", ".DS_Store"),
)


class SweepCode:
    def __init__(self, project: Project, cluster: Cluster, inputs: JobInputs) -> None:
        self._project, self._cluster, self._inputs = project, cluster, inputs
        self._folder = inputs.folder
        self._levels = {str(level) for levels in project.sweep.axes.values() for level in levels}
        self._named = {word.rpartition("=")[2] for word in " ".join(project.job.words).split()}
        self._aside = _files_of_the_sweep(project.path, project.job.words, cluster.inventory.ansible_sources)
        self._live: dict[str, Stamp] = {}
        self._suspects: dict[str, Stamp] = {}  # changed during the last run, by the job or by the user
        self.digests = self._look(is_first=True)  # by name; a mount's files have absolute paths

    def changes_since(self, known: Identity) -> list[str]:
        return _worded(self._changed(known))

    def gather(self) -> Gathered:
        """Read the code that the runs will get. A job that names nothing in its folder has none there."""
        job, tree = self._project.job, self._inputs.tree
        envs = (job.env, *(role["env"] for role in job.roles))
        credentials = {found for env in envs for found in credentials_in(job.words, env)}
        gathered = Gathered(tree.folder if tree else self._folder, credentials)
        words = [word.replace(f"{self._folder}/", "") for word in (*job.words, *self._levels)]
        names: list[str] = []
        if tree:
            names = list(through_links(tree.folder, tree.entries))
        elif uses_folder(job, self._folder, words):
            names = names_in_place(self._folder, self._project.runs_dir, words)
        aside = {name for name in names if self._is_aside(name)}
        gathered.gather(names, words, aside)
        if edited := [name for name, read in gathered.as_read.items() if self._differs(name, read)]:
            raise InputError(f"{first_few(edited, 4)} changed while the sweep began; run the command again")
        gathered.attach(job, self._folder)
        return gathered

    def before_run(self, known: Identity) -> list[str]:
        self.digests = self._look()
        if changed := [name for name in self._changed(known) if name not in self._suspects]:
            return _worded(changed)
        known.code = {n: digest for n, digest in self.digests.items() if n not in self._suspects} | known.code
        known.is_job_writing = True
        return []

    def after_run(self, known: Identity) -> list[str]:
        """Word the edits that the run may have seen. If there are none, look at `needs_a_repeat`.

        A file that has changed is taken for the job's output once the same point has written it again.
        """
        self.digests = self._look()
        for name, stamp in self._suspects.items():
            if name in self._live and self._live[name]["modified_ns"] != stamp["modified_ns"]:
                known.code[name] = NO_CODE
        named = self._words_of_programs(known.code) | self._named
        for name in known.code:
            if self._is_gone(name) and not _is_program(name) and name not in named and not self._inputs.tree:
                known.code[name] = NO_CODE  # as when the job clears out old checkpoints
        changed = self._changed(known)
        known.code = {name: NO_CODE for name in self.digests if name not in changed} | known.code
        known.is_job_writing = False
        edited = [
            name
            for name in changed
            if name in self._suspects or name not in self._live or (_is_program(name) and name in known.code)
        ]
        self._suspects = {name: self._live[name] for name in changed if name not in edited}
        return _worded(edited)

    def needs_a_repeat(self) -> str | None:
        if not self._suspects:
            return None
        names = first_few(list(self._suspects), 4)
        return f"{names} changed during the run, so the point runs again to see whether the job writes there"

    def _changed(self, known: Identity) -> list[str]:
        """List what was edited, removed or added. A file that is now ignored is not code."""
        now = self.digests
        changed = [
            name
            for name, digest in known.code.items()
            if digest != NO_CODE
            and (now[name] not in (digest, NO_CODE) if name in now else self._is_gone(name))
        ]
        # A new level may come with a file of its own, which the earlier points cannot have used.
        added = [name for name in now if name not in known.code and now[name] != NO_CODE]
        added = [name for name in added if not os.path.isabs(name) and not self._is_of_a_level(name)]
        if self._inputs.tree or not added:
            return changed + added
        # In place, other runs leave their files too. So a new one counts only if the code names it.
        words = self._words_of_programs(known.code)
        return changed + [
            name for name in added if name in words and (_is_program(name) or not known.is_job_writing)
        ]

    def _differs(self, name: str, digest: str) -> bool:
        """A tree has only the name of a link's target, and in place a job may be writing its settings."""
        can_tell = not (self._folder / name).is_symlink() if self._inputs.tree else _is_program(name)
        return can_tell and self.digests.get(name, NO_CODE) not in (digest, NO_CODE)

    def _words_of_programs(self, names: Iterable[str]) -> set[str]:
        paths = (os.path.join(self._folder, name) for name in names if _is_program(name))
        return {
            word for path in paths if (stamp := stamp_of(path)) for word in _words_in(path, stamp["digest"])
        }

    def _is_gone(self, name: str) -> bool:
        return not os.path.isabs(name) and not os.path.lexists(self._folder / name)

    def _is_of_a_level(self, name: str) -> bool:
        return not {name, Path(name).stem}.isdisjoint(map(os.path.normpath, self._levels))

    def _look(self, *, is_first: bool = False) -> dict[str, str]:
        tree = self._inputs.tree
        self._live = ({} if tree else self._in_place()) | self._in_mounts(is_first)
        digests = {name: stamp["digest"] for name, stamp in self._live.items()}
        for name, entry in tree.entries.items() if tree else ():
            digests[name] = entry.get("digest") or entry["link"]
        for name in digests:
            if is_credential_file(os.path.basename(name)):  # a plain digest would let a reader test guesses
                text = read_if_there(str(self._folder / name))
                digests[name] = seal(without_secrets({"text": text}, seal)["text"])
        return {
            name: NO_CODE if self._is_aside(name) else digest
            for name, digest in digests.items()
            if not name.endswith(_FOR_PEOPLE)
        }

    def _in_place(self) -> dict[str, Stamp]:
        job = self._project.job
        names = []
        if job.workdir or workdir.names_a_file_in(self._folder, job.words):
            files = workdir.code_files(self._folder, self._project.runs_dir)
            for path in itertools.islice(files, workdir.MOST_FILES):
                name = path.relative_to(self._folder).as_posix()
                if name.endswith(PROGRAMS + SETTINGS) or name in self._named | self._levels:
                    names.append(name)
        # The job also sees what git ignores, and what is outside the folder.
        named = [name for name in self._named if name.endswith(PROGRAMS + SETTINGS)]
        named += (word for word in self._words_of_programs(names) if word.endswith(SETTINGS))
        names += sorted(not_in_bpfkitignore(self._folder, set(named)))
        return {os.path.normpath(n): stamp for n in names if (stamp := stamp_of(str(self._folder / n)))}

    def _in_mounts(self, is_first: bool) -> dict[str, Stamp]:
        """Ask the hosts. One that falls silent in mid-sweep is passed over, since it runs nothing either."""
        job = self._project.job

        def places_of(host: Host) -> Places:
            if RUNTIMES[job_spec.runtime_of(job, host)].is_container:
                return {"paths": [mount.source for mount in (*host.mounts, *job.mounts)]}
            paths = [name for name in self._named if _is_program(name) or name.endswith(SETTINGS)]
            paths += (host.env | job.env).get("PYTHONPATH", "").split(":")
            return {"paths": [path for path in paths if os.path.isabs(path)]}

        asked = self._cluster.subset(host.name for host in self._cluster.hosts if places_of(host)["paths"])
        if not asked.hosts:
            return {}
        replies = asked.ask_each(stamp_mounted_code, places_of)
        answers = replies.all() if is_first else replies.ok
        code = self._code_among({path for reply in answers.values() for path in reply["files"]})
        is_one_copy = asked.loan or self._cluster.is_this_machine  # lent hosts differ from time to time
        return {
            path if is_one_copy else f"{path} on {host}": stamp
            for host, reply in answers.items()
            for path, stamp in reply["files"].items()
            if path in code
        }

    def _code_among(self, paths: set[str]) -> set[str]:
        """Leave out bpfkit's own files and the ignored ones, once for all hosts: there may be thousands."""
        runs_dir = f"{self._project.runs_dir.resolve()}/"
        settings = {path for path in paths if path.endswith("/bpfkit.yml")}
        results = {path for path in paths if os.path.normpath(path).startswith(runs_dir)}
        return not_in_bpfkitignore(self._folder, paths - settings - results)

    def _is_aside(self, name: str) -> bool:
        try:
            status = os.lstat(os.path.join(self._folder, name))
        except OSError:
            return False
        awaits_output = not status.st_size and not _is_program(name)  # as the file of `| tee` does
        return awaits_output or any(os.path.samestat(status, other) for other in self._aside)


def _is_program(name: str) -> bool:
    return name.endswith(PROGRAMS) or any(f"{ending} on " in name for ending in PROGRAMS)


@lru_cache(maxsize=workdir.MOST_FILES)
def _words_in(path: str, digest: str) -> set[str]:
    """Find what a program may name a file by: the paths of settings and programs, and its imports."""
    text = read_if_there(path)
    paths = (word for word in set(re.findall(r"[\w./-]+", text)) if word.endswith(PROGRAMS + SETTINGS))
    imports = re.findall(r"\b(?:import|from) +([\w.]+)", text)
    return {*map(os.path.normpath, paths), *(f"{module.replace('.', '/')}.py" for module in imports)}


def _worded(names: list[str]) -> list[str]:
    advice = "list what the job does not read in .bpfkitignore"
    return [f"{CHANGED} ({first_few(names, 4)}; {advice})"] if names else []


def _files_of_the_sweep(
    config: Path | None, command: Iterable[str], inventories: Iterable[str]
) -> list[os.stat_result]:
    """Find the files that list its levels or take its output. They change between a start and a resume."""
    caller = getattr(sys.modules.get("__main__"), "__file__", None)
    if caller and Path(caller).stem in re.split(r"[\s/.=]", " ".join(command)):
        caller = None  # it is the job as well
    found = []
    for file in filter(None, (config, caller, *inventories, 1, 2)):
        with suppress(OSError):
            found.append(os.stat(file))
    return found
