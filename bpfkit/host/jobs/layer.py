"""What a job's `install:` makes: a layer of packages over the job's own Python."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING

from bpfkit.errors import Problem
from bpfkit.host.tools import Output

if TYPE_CHECKING:
    from bpfkit.protocol.jobs import InstallSpec

INSTALLS_WITHIN_S = 4 * 3600
# The Python below may be a virtual environment itself, or read-only.
_MAKE_LAYER = """\
set -e
base=$(command -v python || command -v python3) || { echo "there is no python on the PATH"; exit 1; }
"$base" -m venv --without-pip "$LAYER"
site=$("$LAYER/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$base" -c 'import site
folders = site.getsitepackages()
if site.ENABLE_USER_SITE: folders.append(site.getusersitepackages())
for folder in folders: print("import site; site.addsitedir(%r)" % folder)' > "$site/base.pth"
ln -s "$site" "$LAYER/site"
for name in pip pip3; do
    printf '#!/bin/sh\\nexec "$(dirname "$0")/python" -m pip "$@"\\n' > "$LAYER/bin/$name"
    chmod +x "$LAYER/bin/$name"
done
export PATH="$LAYER/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
"""


def script(install: InstallSpec, layer: str, requirements_file: str) -> str:
    packages = install.get("pip", [])
    if install.get("requirements"):
        packages = ["-r", requirements_file, *packages]
    lines = [f"LAYER={shlex.quote(layer)}", _MAKE_LAYER]
    if packages:
        lines.append(shlex.join(["pip", "install", *packages]))
    lines += [shlex.join(["sh", "-ec", step]) for step in install.get("shell", [])]
    return "\n".join(lines) + "\n"


def refuse_if_failed(output: Output) -> None:
    if output.code:
        tail = "\n".join(f"  {line}" for line in output.text.splitlines()[-12:])
        raise Problem(f"the install failed with exit code {output.code}, and nothing of it was kept:\n{tail}")


def variables(layer: str, below: Mapping[str, str]) -> dict[str, str]:
    """Put a layer in front. PYTHONPATH too, as scripts such as torchrun name the base Python in line one."""
    added = {"PATH": f"{layer}/bin", "PYTHONPATH": f"{layer}/site"}
    return {name: f"{folder}:{below[name]}" if below.get(name) else folder for name, folder in added.items()}
