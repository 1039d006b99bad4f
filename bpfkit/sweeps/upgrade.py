"""Reads the identity in a sweep.json of an earlier release, which is one that has a `salt`."""

import hashlib
import json
import re
from pathlib import Path

from bpfkit.config.job import Job
from bpfkit.config.profiler import load_profiler
from bpfkit.host.conditions.kinds import quantities
from bpfkit.records.redaction import HIDDEN, is_credential_file, without_secrets
from bpfkit.sweeps.digests import seal
from bpfkit.sweeps.identity import Fields, Identity

_NSYS = (
    "nsys profile --force-overwrite=true --trace=cuda,nvtx --capture-range=cudaProfilerApi "
    "--capture-range-end=stop --export=sqlite --output={out}/rank{rank}"
)
# The variables that those releases left out of their digest.
_CREDENTIAL = re.compile(
    r"(?i:secret|pass(w|phrase|=)|credential|(api|access)_?key|(token|auth|pwd|_pat)_?\d*=)"
    r"|://[^/\s@]+@|\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA)[\w-]{16}|PRIVATE KEY"
)
_SHORTEST_KEY = 20
_HASH_ROUNDS = 100_000


def upgrade(before: Identity, now: Identity, job: Job) -> None:
    """Make `before` what this release would have stored, so that it can be compared with `now`.

    What was hidden then can only be tested against the job as it is today.
    """
    if not before.salt:
        return
    # A condition that the release did not know was not set. Other new keys cannot be compared.
    stored: Fields = {"sites": {}, "cpus_by_host": {}, "metrics": {}, "until": None}
    for quantity in quantities():
        stored |= {quantity.field: None, quantity.by_host_field: {}, quantity.by_pair_field: {}}
    stored = {key: value for key, value in stored.items() if key in now.job} | before.job
    if profiler := stored.get("profile"):
        profiler.pop("files", None)  # it has no effect
        is_shipped = now.job.get("profile") == load_profiler("nsys", Path(__file__).parent)
        if is_shipped and " ".join(profiler.get("wrap", [])).endswith(_NSYS):
            profiler["wrap"] = now.job["profile"]["wrap"]  # it traces the same

    settings = without_secrets(stored, seal=seal)
    for key in settings.keys() & now.job.keys():
        is_as_hidden = key not in before.hidden or before.hidden[key] == _digest(
            key, stored, job, before.salt
        )
        if is_as_hidden and fits_hidden(settings[key], now.settings[key]):
            settings[key] = now.settings[key]
    before.set_settings(settings)
    for name, host in without_secrets(before.hosts, seal=seal).items():
        before.hosts[name] = now.hosts[name] if fits_hidden(host, now.hosts.get(name)) else host
    # Fewer files were digested, and those with credentials in another way.
    before.code = now.code | {
        name: d for name, d in before.code.items() if not is_credential_file(Path(name).name)
    }
    before.salt, before.hidden = "", {}


def fits_hidden(was: object, now: object) -> bool:
    """Compare two values, of which the first may have anything where it is hidden."""
    text, other = (json.dumps(value, sort_keys=True) for value in (was, now))
    return bool(re.fullmatch(r'(?:[^"\\]|\\.)*'.join(map(re.escape, text.split(HIDDEN))), other))


def _digest(key: str, stored: Fields, job: Job, salt: str) -> str:
    env = {
        name: value
        for name, value in sorted(job.env.items())
        if not _CREDENTIAL.search(f"{name}={value}")
        and not (len(value) >= _SHORTEST_KEY and stored["env"].get(name) == HIDDEN)
    }
    part = {"command": job.command, "background": job.background, "env": env}[key]
    return hashlib.pbkdf2_hmac("sha256", json.dumps(part).encode(), salt.encode(), _HASH_ROUNDS).hex()
