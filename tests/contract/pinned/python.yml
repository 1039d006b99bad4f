bpfkit:
  names: [BpfkitError, InputError, analyze, init_jax, run, steps, sweep]
bpfkit.sched:
  names: [Allocation, Job, Order, Round, Tiresias]
bpfkit.run:
  keywords: [any other, command, config, force, hosts, install, inventory]
  optional: [command, config, force, hosts, install, inventory]
  position 1: [command]
bpfkit.sweep:
  keywords: [any other, command, config, force, hosts, install, inventory, progress, redo]
  optional: [command, config, force, hosts, install, inventory, progress, redo]
  position 1: [command]
bpfkit.analyze:
  keywords: [comm, path, timeline_step, workers]
  optional: [comm, path, timeline_step, workers]
  position 1: [path]
bpfkit.steps:
  keywords: [checkpoint, loader, restore, samples]
  optional: [checkpoint, restore, samples]
  position 1: [loader]
bpfkit.init_jax:
  keywords: [any other]
bpfkit.InputError:
  bases: [BaseException, BpfkitError, Exception, object]
python -m:
  modules: [bpfkit.job.workloads.allreduce, bpfkit.job.workloads.train, bpfkit.job.workloads.train_jax]
