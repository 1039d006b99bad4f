"""A job with no torch, whose ranks on the first host send a known number of bytes in each step.

The second host's first rank receives, on as many connections as come. It answers each message with a byte.
"""

import argparse
import ctypes
import os
import socket
import subprocess
import sys
import threading
import time

import bpfkit

BYTES = 500_000  # from each sending rank, in each step
STEPS = 8

parser = argparse.ArgumentParser()
parser.add_argument("--way", default="tcp", choices=["tcp", "udp", "child", "inside", "fork"])
parser.add_argument("--sockets", type=int, default=1)
parser.add_argument("--hold-gil", action="store_true")


def answer(connection, size):
    while connection.recv(size, socket.MSG_WAITALL):
        connection.send(b".")


def receive(server, size, count):
    threads = [threading.Thread(target=answer, args=(server.accept()[0], size)) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()  # it never ends if somebody holds a closed connection open


def connect(address):
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:
            time.sleep(0.05)


def send(options, address):
    time.sleep(0.3)  # so that the connections open after the pacer's first search
    connections = [connect(address) for _ in range(options.sockets)]
    for _ in bpfkit.steps(range(STEPS)):
        for connection in connections:
            connection.sendall(bytes(BYTES // options.sockets))
        if options.hold_gil:
            ctypes.PyDLL(None).usleep(100_000)
        if options.way == "udp":
            with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
                for _ in range(BYTES // 1000):
                    datagrams.sendto(bytes(1000), address)
        for connection in connections:
            connection.recv(1)
    for connection in connections:
        connection.close()
    connect(address).close()


def send_through_a_child(address):
    connect(address).close()
    child = subprocess.Popen(["bash", "-c", "cat >/dev/tcp/{}/{}".format(*address)], stdin=subprocess.PIPE)
    for _ in bpfkit.steps(range(STEPS)):
        child.stdin.write(bytes(BYTES))
        time.sleep(0.25)
    child.stdin.close()
    child.wait()


def main(options):
    local_rank, ranks = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    hosts = [entry.rpartition(":")[0] for entry in os.environ["HOST_LIST"].split(",")]
    is_inside = options.way == "inside"
    address = (hosts[0 if is_inside else 1], int(os.environ["MASTER_PORT"]))
    if os.environ["NODE_RANK"] == "0" and not (is_inside and local_rank):
        if options.way == "child":
            send_through_a_child(address)
        elif options.way == "fork" and os.fork():
            os.wait()
        else:
            send(options, address)
    elif os.environ["RANK"] == str(1 if is_inside else ranks):
        senders = 1 if is_inside else ranks
        with socket.create_server(address) as server:
            if options.way == "child":
                server.accept()
                drain = server.accept()[0]
                while drain.recv(BYTES):
                    pass
                return
            receive(server, BYTES // options.sockets, senders * options.sockets)
            for _ in range(senders):
                server.accept()


if __name__ == "__main__":
    sys.exit(main(parser.parse_args()))
