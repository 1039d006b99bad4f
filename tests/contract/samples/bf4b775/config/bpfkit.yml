# Every key is optional, and flags override them. To switch a setting on, remove its "#".
format: 1

# Where: an inventory file, a range, a list, or slurm. With none, the job runs on this machine.
#hosts: gpu[1-4]
#limit: gpu1,gpu2               # only some of those hosts
#runs: runs                     # where results are kept

# What to run. No shell reads the command. With none, it is the sample torch job.
command: [python, -c, "print('from the sample')"]
#name: my-job
#workdir: .                     # synced to the hosts at each start, honouring .gitignore
#launch: per-gpu                # or per-host, mpi, byteps
#env:
#  NCCL_DEBUG: WARN

# In what: a container per host, or plain processes.
#image: pytorch/pytorch:latest
#runtime: docker                # or process
#mounts:
#  - /data:/data:ro             # source[:target][:ro]; checkpoints belong in a mount
#install:                       # done once per host, by `start --install`
#  pip: [einops]

# What each host gives the job.
#gpus: all                      # or 0,1 or 0-3 or none, or a mapping per host
#nproc: 2                       # ranks per host; by default, one per GPU
#cpus: 16
#memory: 64G
#shm_size: 8G

# What to measure.
#steps: 100                     # end the job after this many steps
#warmup: 5                      # steps left out of the median
#profile: torch                 # or nsys, jax, horovod, byteps
#profile_steps: 5
#collect:
#  exclude: ["*.ckpt"]

# Conditions for `run`, undone when it ends.
#bandwidth: 10                  # Gbit/s per host; or 500mbit, or a mapping per host
#limiter: tc                    # or mlnx, ip
#gpu_clock: 1200                # MHz
#gpu_power: 250                 # W

# What `sweep` tries: every combination of these lists.
#sweep:
#  repeats: 3
#  bandwidth: [1, 10, 25, unlimited]
#  gpu_clock: [900, 1410]
#  args:
#    --batch-size: [16, 32]
