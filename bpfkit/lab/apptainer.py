"""The machine's Apptainer on a host, and the lab's image in its format."""

import shlex
import subprocess
import tempfile

from bpfkit.errors import BpfkitError
from bpfkit.lab.lab_plan import IMAGE_ARCHIVE, IMAGE_SIF, SITE_BIN, SYSTEM_PATH, LabHost, LabPlan
from bpfkit.lab.lab_processes import environment
from bpfkit.lab.skeleton import write


def build_image(plan: LabPlan) -> None:
    program = plan.apptainer
    archive, sif = plan.original(IMAGE_ARCHIVE), plan.original(IMAGE_SIF)
    with tempfile.TemporaryDirectory(dir=sif.parent) as scratch:
        built = subprocess.run(
            [program, "--quiet", "build", "--disable-cache", sif, f"docker-archive:{archive}"],
            env=environment(plan.id, f"{program.parent}:{SYSTEM_PATH}")
            | {"APPTAINER_TMPDIR": scratch, "APPTAINER_CONFIGDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if built.returncode != 0:
        raise BpfkitError(f"{program} could not build the lab's image: {built.stderr.strip()}")
    sif.chmod(0o644)


def install(plan: LabPlan, host: LabHost) -> None:
    """Put Apptainer alone on the PATH. It needs the tools beside it, but they would hide the machine's."""
    tools, program = shlex.quote(str(plan.apptainer.parent)), shlex.quote(str(plan.apptainer))
    # Without a user namespace, root takes the machine's loop devices and needs every capability.
    script = f'#!/bin/sh\nAPPTAINER_USERNS=1 PATH={tools}:"$PATH" exec {program} "$@"\n'
    write(host.disk / SITE_BIN.lstrip("/") / "apptainer", script, 0o755)
