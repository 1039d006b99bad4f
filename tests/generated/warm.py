"""Forks each rank from a process that has imported torch, which takes far longer than a generated job.

`warm.py SOCKET` is that process. `warm.py SOCKET RECIPE` is a rank's command, and stands in for its fork.
"""

import atexit
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback


def serve(path, module="tests.generated.job"):
    import torch._dynamo  # noqa: F401

    job = importlib.import_module(module)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen(16)
        print("ready", flush=True)
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:  # until the tests hang up
            with server.accept()[0] as rank:
                if os.fork() == 0:
                    _be(rank, job.main)


def _be(rank, main):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    _, streams, _, _ = socket.recv_fds(rank, 1, 2)
    environ, recipe = json.loads(rank.makefile().readline())
    os.environ.update(environ)
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)

    def end_with_the_command():
        rank.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_the_command, daemon=True).start()
    code = 0
    try:
        main(recipe)
    except SystemExit as ending:
        code = ending.code or 0
    except Exception as error:
        traceback.print_exc()
        code, sys.last_value = 1, error
    atexit._run_exitfuncs()
    rank.send(bytes([code]))
    threading.Event().wait()


def stand_in(path, recipe):
    with socket.socket(socket.AF_UNIX) as fork:
        fork.connect(path)
        socket.send_fds(fork, [b"."], [1, 2])
        fork.sendall(json.dumps([dict(os.environ), recipe]).encode() + b"\n")
        return (fork.recv(1) or b"\x01")[0]


if __name__ == "__main__":
    sys.exit(stand_in(*sys.argv[1:]) if sys.argv[2:] else serve(sys.argv[1]))
