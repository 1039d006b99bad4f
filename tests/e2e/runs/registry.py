"""Serves a variant of one of this host's images on loopback, as a registry does, until the lab ends."""

import gzip
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer

DOCKER = "application/vnd.docker"
blobs = {}


def publish(kind, data):
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    blobs[digest] = (f"{DOCKER}.{kind}", data)
    return {"mediaType": f"{DOCKER}.{kind}", "size": len(data), "digest": digest}


with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["docker", "save", sys.argv[1]]))) as saved:
    (listing,) = json.load(saved.extractfile("manifest.json"))
    config = json.load(saved.extractfile(listing["Config"]))
    layers = [gzip.compress(saved.extractfile(name).read()) for name in listing["Layers"]]
config["config"]["Env"].append("PULLED=yes")
manifest = {
    "schemaVersion": 2,
    "mediaType": f"{DOCKER}.distribution.manifest.v2+json",
    "config": publish("container.image.v1+json", json.dumps(config).encode()),
    "layers": [publish("image.rootfs.diff.tar.gzip", layer) for layer in layers],
}
blobs["latest"] = blobs[publish("distribution.manifest.v2+json", json.dumps(manifest).encode())["digest"]]


class Registry(BaseHTTPRequestHandler):
    def do_HEAD(self):
        kind, data = blobs.get(self.path.rpartition("/")[2], ("application/json", b"{}"))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(data).hexdigest()}")
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def parse_request(self):
        return self.raw_requestline[:1] != b"\x16" and super().parse_request()  # Docker tries TLS first


server = HTTPServer(("127.0.0.1", 5000), Registry)
if not os.fork():
    os.setsid()
    for descriptor in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    server.serve_forever()
