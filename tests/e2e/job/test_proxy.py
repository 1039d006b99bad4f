"""Hosts whose Docker hands every container a proxy."""

import json

JOIN = """
import os, jax
jax.distributed.initialize(num_processes=2, process_id=int(os.environ["RANK"]), initialization_timeout=30)
print("joined", os.environ["RANK"], os.environ["https_proxy"], os.environ["no_proxy"], flush=True)
jax.distributed.shutdown()
"""


def test_jax_meets_its_peers_past_a_proxy_from_dockers_configuration(on_lab):
    closed_port = "http://127.0.0.1:9"
    config = {
        "proxies": {"default": {"httpProxy": closed_port, "httpsProxy": closed_port, "noProxy": "wiki"}}
    }
    on_lab.write("join.py", JOIN)
    on_lab.hosts.everywhere(f"mkdir -p ~/.docker; echo '{json.dumps(config)}' >~/.docker/config.json")
    try:
        on_lab("run", "--", "python", "join.py")
    finally:
        on_lab.hosts.everywhere("rm ~/.docker/config.json")
    log = on_lab.collected("node2", "rank1.log")
    assert f"joined 1 {closed_port} wiki," in log
