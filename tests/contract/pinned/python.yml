bpfkit:
  names: [BpfkitError, InputError, analyze, compare, init_jax, load, log, predict, run, steps, sweep]
bpfkit.sched:
  names: [Allocation, Order, Tiresias]
bpfkit.run:
  keywords: [command, config, force, hosts, install, inventory]
  optional: [command, config, force, hosts, install, inventory]
  position 1: [command]
  takes: [any other keyword]
bpfkit.sweep:
  keywords: [baseline, command, config, force, hosts, install, inventory, progress, redo]
  optional: [baseline, command, config, force, hosts, install, inventory, progress, redo]
  position 1: [command]
  takes: [any other keyword]
bpfkit.load:
  keywords: [baseline, name]
  optional: [baseline, name]
  position 1: [name]
bpfkit.compare:
  keywords: [baseline]
  optional: [baseline]
  takes: [any number of arguments]
bpfkit.analyze:
  keywords: [comm, path, timeline_step, what_if, workers]
  optional: [comm, path, timeline_step, what_if, workers]
  position 1: [path]
bpfkit.predict:
  keywords: [bandwidth, comm, gpu_clock, latency, num_hosts, path, workers]
  optional: [bandwidth, comm, gpu_clock, latency, num_hosts, path, workers]
  position 1: [path]
bpfkit.steps:
  keywords: [checkpoint, loader, restore, samples]
  optional: [checkpoint, restore, samples]
  position 1: [loader]
bpfkit.log:
  keywords: [metrics, step]
  optional: [metrics, step]
  takes: [any other keyword]
bpfkit.init_jax:
  takes: [any other keyword]
bpfkit.InputError:
  bases: [BpfkitError, Exception]
python -m:
  modules: [bpfkit.job.workloads.allreduce, bpfkit.job.workloads.train, bpfkit.job.workloads.train_jax]
