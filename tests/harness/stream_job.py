"""A job whose last rank streams to rank 0, and which notes what the network did. Steps go by the clock.

Arguments: the seconds to run, and the stream's port. Each rank leaves seen.json in its output folder. Rank 0
has the times and sizes of what arrived, and the last rank the times and lengths of round trips on each port.
"""

import json
import os
import socket
import sys
import threading
import time

import bpfkit

PING_PORTS = 5001, 5002
MOST_BPS = 200e6  # so that no limit leaves the cores busy

seen = {"arrivals": [], **{str(port): [] for port in PING_PORTS}}


def accepted(port):
    return socket.create_server(("", port)).accept()[0]


def connected(port):
    while (line := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], port)):
        time.sleep(0.02)
    return line


def receive(line, port):
    while data := line.recv(1 << 20):
        seen["arrivals"].append([time.time(), len(data)])


def send(line, port):
    while True:
        line.sendall(bytes(1 << 17))
        time.sleep((8 << 17) / MOST_BPS)


def echo(line, port):
    while line.recv(1):
        line.sendall(b".")


def ping(line, port):
    while True:
        began = time.time()
        line.sendall(b".")
        if not line.recv(1):
            return
        seen[str(port)].append([began, time.time() - began])
        time.sleep(0.02)


def quietly(work, *arguments):
    try:
        work(*arguments)
    except OSError:  # the other end has finished
        return


def main():
    rank, last = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]) - 1
    if rank in (0, last):
        works = (receive, echo, echo) if rank == 0 else (send, ping, ping)
        for work, port in zip(works, (int(sys.argv[2]), *PING_PORTS), strict=True):
            line = (accepted if rank == 0 else connected)(port)
            threading.Thread(target=quietly, args=(work, line, port), daemon=True).start()
    for step in bpfkit.steps(range(round(float(sys.argv[1]) / 0.05))):
        if step == 1:
            seen["origin"] = time.time()
            print("streaming")
        time.sleep(0.05)
    with open(os.path.join(os.environ["BPFKIT_OUT"], "seen.json"), "w") as file:
        file.write(json.dumps({key: value if key == "origin" else value[:] for key, value in seen.items()}))


if __name__ == "__main__":
    main()
