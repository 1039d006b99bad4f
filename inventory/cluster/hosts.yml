# An inventory as a folder: bpfkit doctor -i inventory/cluster
---
workers:
  hosts:
    gpu[1:4].example.org:
