# Variables for every host of the group. They may be templates, or encrypted with ansible-vault.
---
ansible_user: researcher
bpfkit_dir: /scratch/{{ ansible_user }}/bpfkit
bpfkit_env:
  NCCL_IB_HCA: mlx5_0
bpfkit_slots: {gpus: 8, cpus: 64, memory: 512G}  # what `bpfkit queue` may hand out
