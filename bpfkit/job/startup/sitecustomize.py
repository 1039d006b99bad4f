"""Python imports this as it starts, in every process of a job: its folder is on the job's PYTHONPATH.

It must cost next to nothing, so the rest of bpfkit is only loaded when torch is.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class _TorchWatcher:
    """An import finder that lets the others find torch, and hooks it once it has loaded."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name != "torch":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    self._hook_after(spec.loader)
                return spec
        return None

    def _hook_after(self, loader: "Any") -> None:
        load = loader.exec_module

        def load_and_hook(module: "Any") -> None:
            load(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                try:
                    from bpfkit.job.rank.torch_hook import install

                    install(module)
                except Exception as error:
                    sys.stderr.write(f"bpfkit: steps will not be timed, cannot hook this torch: {error!r}\n")

        loader.exec_module = load_and_hook


def _run_the_hidden_sitecustomize() -> None:
    """Import the module of the same name that this one stands in front of, if the image has one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


# A job may also run tools under a Python that is too old for bpfkit.
if "BPFKIT_OUT" in os.environ and sys.hexversion >= 0x03080000:
    sys.meta_path.insert(0, _TorchWatcher())
    if "BPFKIT_ADOPT" in os.environ:
        from bpfkit.job.rank.foreign_launcher import adopt

        adopt()
    if "BPFKIT_PRINTED" in os.environ:
        from bpfkit.job.rank.output_marks import COPY

        COPY.watch_streams()
    if "BPFKIT_PACER" in os.environ:
        from bpfkit.job.pacing.lending import Lender

        Lender(os.environ["BPFKIT_PACER"])
if __name__ == "sitecustomize":
    _run_the_hidden_sitecustomize()
