import subprocess
import sys

from bpfkit.host import processes
from tests.harness import eventually

MAIN_THREAD_ENDS = """
import ctypes, os, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(0)
"""


def test_a_process_lives_while_any_of_its_threads_does():
    with subprocess.Popen([sys.executable, "-c", MAIN_THREAD_ENDS], stdin=subprocess.PIPE) as child:
        known = processes.identify(child.pid)
        eventually(lambda: processes.stat(child.pid)[0] == "Z")
        assert processes.is_alive(known)
        child.stdin.close()
        eventually(lambda: not processes.is_alive(known))
