# Every key is optional, and flags override them. To switch a setting on, remove its "#".
format: 1

# Where: an inventory file, a range, a list, or slurm. With none: your Slurm allocation, or this machine.
#hosts: gpu[1-4]
#limit: gpu1,gpu2               # only some of those hosts
#interface: ib0                 # by default, the fastest network that all hosts share
#runs: runs                     # where results are kept

# What to run. No shell reads the command. With none, it is the sample torch job.
command: [python, -c, "print('from the sample')"]
#name: my-job
#workdir: .                     # synced to the hosts at each start, honouring .gitignore
#launch: per-gpu                # or per-host, mpi, byteps
#env:
#  WANDB_MODE: offline

# In what: a container per host, or plain processes.
#image: pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime
#runtime: docker                # apptainer or docker or podman or process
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
#bandwidth: 10                  # Per host; bare is Gbit/s. One slow link: 10,node2=1.
#latency: 20ms                  # Added to the round trip between hosts, such as 20ms.
#jitter: 2ms                    # The most that the latency varies, either way.
#loss: 0.1%                     # Packets lost in each direction, such as 0.1%.
#gpu_clock: 1200                # Hold the job's GPUs at this clock, in MHz. One slow host: 1200,node2=900.
#gpu_power: 250                 # Hold the job's GPUs under this power, in watts. One slow host: 250,node2=150.
#limiter: tc                    # what enforces the bandwidth: tc or mlnx or ip
#sites:                         # the conditions of links then apply only between these
#  east: gpu[1-2]
#  west: gpu[3-4]

# What `sweep` tries: every combination of these lists.
#sweep:
#  repeats: 3
#  bandwidth: [1, 10, 25, unlimited]
#  gpu_clock: [900, 1200]
#  args:
#    --batch-size: [16, 32]
