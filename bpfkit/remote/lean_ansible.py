"""`ansible-playbook` for bpfkit's own tasks, without the third of its start and end that they do not need."""

import atexit
import gc
import sys


def main() -> None:
    gc.disable()  # nearly all that Ansible makes in these few seconds stays in use
    atexit.register(gc.freeze)  # or Python would collect all the same as it ends

    # Ansible loads paramiko wherever it is installed, for a kind of connection that we never choose.
    sys.modules["paramiko"] = None  # type: ignore[assignment]
    from ansible.cli.playbook import main as run_playbook

    del sys.modules["paramiko"]  # the user's own plugins may want it
    run_playbook(["ansible-playbook", *sys.argv[1:]])


if __name__ == "__main__":
    main()
