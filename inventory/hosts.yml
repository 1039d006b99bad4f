# An Ansible inventory. Copy it, put in your own hosts, and run: bpfkit doctor -i hosts.yml
# A name is whatever `ssh NAME` reaches, so ~/.ssh/config can supply users, ports, keys and jump hosts.
# Ranks follow the order of the hosts. docs/reference/hosts.md lists every variable.
---
all:
  vars:
    ansible_user: researcher
    bpfkit_mounts:
      - /datasets:/data:ro
  children:
    a100:  # a group: choose it with --limit a100
      hosts:
        gpu[1:2].example.org:
      vars:
        bpfkit_interface: ens1f0  # by default, the one that routes to the other hosts
    v100:
      hosts:
        shared:
          ansible_host: 192.0.2.30
          ansible_port: 2222
          bpfkit_gpus: 0-1  # the others are a colleague's
