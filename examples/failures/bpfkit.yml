command: python train.py
gpus: none
steps: 300
restart: host
separate_groups: true  # torchft's replicas join no group of torch.distributed
env:
  TORCHFT_LIGHTHOUSE: http://{lighthouse.endpoint}

# The lighthouse has a host to itself, which no failure strikes. The other hosts train.
roles:
  lighthouse:
    hosts: node3
    command: >-
      torchft_lighthouse --bind {lighthouse.endpoint} --min_replicas 1
      --join_timeout_ms 1000 --heartbeat_timeout_ms 2000
    ready: port

sweep:
  fail_every: [never, 30s, 10s]
  repeats: 3
  seed_arg: seed

figures:
  labels:
    metric:loss: Loss
