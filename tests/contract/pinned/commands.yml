bpfkit:
  commands: [authorize, clean, collect, completion, doctor, exec, gpu, image, init, ip, lab, logs, ls, merge, mlnx,
    net, predict, queue, report, reset, run, shell, sim, start, status, stop, sweep, tc, wait]
  options: [--version]
bpfkit run:
  argument 1: [many, none, one]
  options: [--backend=X, --background=X, --bandwidth=X, --batch-size=X, --config=X, --connection=X, --cpus=X, --dry-run,
    --env=X, --env=X..., --force, --global-batch-size=X, --gpu-clock=X, --gpu-power=X, --gpus=X, --hosts=X, --image=X,
    --install, --interface=X, --inventory=X, --inventory=X..., --jitter=X, --json, --latency=X, --launch=X, --limit=X,
    --limiter=X, --loss=X, --memory=X, --metric=X, --metric=X..., --mount=X, --mount=X..., --name=X, --nproc=X,
    --port=X, --profile-steps=X, --profile=X, --runtime=X, --sbatch=X, --separate-groups, --shm-size=X, --site=X,
    --site=X..., --steps=X, --timeout=X, --until=X, --warmup=X, --workdir=X, -H/--hosts, -c/--config, -e/--env,
    -i/--inventory, -l/--limit, -v/--mount]
bpfkit sweep:
  argument 1: [many, none, one]
  options: [--arg=X, --arg=X..., --backend=X, --background=X, --bandwidth=X, --bandwidth=X..., --baseline=X, --baseline=X...,
    --batch-size=X, --config=X, --connection=X, --cpus-per-gpu=X, --cpus-per-gpu=X..., --cpus=X, --dry-run, --env=X,
    --env=X..., --force, --global-batch-size=X, --gpu-clock=X, --gpu-clock=X..., --gpu-power=X, --gpu-power=X...,
    --gpus-per-host=X, --gpus-per-host=X..., --gpus=X, --hosts=X, --image=X, --install, --interface=X, --inventory=X,
    --inventory=X..., --jitter=X, --jitter=X..., --json, --latency=X, --latency=X..., --launch=X, --limit=X, --limiter=X,
    --loss=X, --loss=X..., --memory-per-gpu=X, --memory-per-gpu=X..., --memory=X, --metric=X, --metric=X..., --mount=X,
    --mount=X..., --name=X, --nproc=X, --num-hosts=X, --num-hosts=X..., --patience=X, --port=X, --profile-steps=X,
    --profile=X, --redo, --repeats=X, --retries=X, --runtime=X, --sbatch=X, --seed=X, --separate-groups, --shm-size=X,
    --site=X, --site=X..., --steps=X, --timeout=X, --until=X, --var=X, --var=X..., --warmup=X, --workdir=X, -H/--hosts,
    -c/--config, -e/--env, -i/--inventory, -l/--limit, -v/--mount]
bpfkit report:
  argument 1: [none, one]
  argument 2: [many, none, one]
  options: [--baseline=X, --baseline=X..., --comm=X, --comm=X..., --csv=X, --html=X, --json, --per-step, --table=X,
    --timeline-step=X, --top=X, --what-if, --workers=X]
  values of --table: [arrivals, collectives, kernels, operators, ranks, stalls, step_times, steps]
bpfkit merge:
  argument 1: [none, one]
  options: [--json, --no-python, --output=X, --ranks=X, --steps=X, --workers=X, -o/--output]
bpfkit predict:
  argument 1: [none, one]
  options: [--bandwidth=X, --bandwidth=X..., --comm=X, --comm=X..., --gpu-clock=X, --gpu-clock=X..., --json, --latency=X,
    --latency=X..., --num-hosts=X, --num-hosts=X..., --workers=X]
bpfkit start:
  argument 1: [many, none, one]
  options: [--backend=X, --background=X, --bandwidth=X, --batch-size=X, --config=X, --connection=X, --cpus=X, --dry-run,
    --env=X, --env=X..., --force, --global-batch-size=X, --gpu-clock=X, --gpu-power=X, --gpus=X, --hosts=X, --image=X,
    --install, --interface=X, --inventory=X, --inventory=X..., --jitter=X, --json, --latency=X, --launch=X, --limit=X,
    --limiter=X, --loss=X, --manual, --memory=X, --metric=X, --metric=X..., --mount=X, --mount=X..., --name=X, --nproc=X,
    --port=X, --profile-steps=X, --profile=X, --runtime=X, --separate-groups, --shm-size=X, --site=X, --site=X...,
    --steps=X, --timeout=X, --until=X, --warmup=X, --workdir=X, -H/--hosts, -c/--config, -e/--env, -i/--inventory,
    -l/--limit, -v/--mount]
bpfkit status:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X, -H/--hosts,
    -c/--config, -i/--inventory, -l/--limit]
bpfkit logs:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --follow, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X,
    --rank=X, -H/--hosts, -c/--config, -f/--follow, -i/--inventory, -l/--limit]
bpfkit wait:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X, -H/--hosts,
    -c/--config, -i/--inventory, -l/--limit]
bpfkit stop:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --dry-run, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X,
    --now, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit ls:
  options: [--config=X, --connection=X, --hosts=X, --inventory=X, --inventory=X..., --json, --last=X, --limit=X,
    -H/--hosts, -c/--config, -i/--inventory, -l/--limit, -n/--last]
bpfkit collect:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --dry-run, --exclude=X, --exclude=X..., --hosts=X, --include=X, --include=X...,
    --inventory=X, --inventory=X..., --json, --limit=X, --tar, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit clean:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --dry-run, --force, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit gpu:
  commands: [ac, info, power, reset, set]
bpfkit gpu ac:
  argument 1: [many, one]
  options: [--config=X, --connection=X, --dry-run, --for=X, --force, --gpus=X, --hosts=X, --inventory=X, --inventory=X...,
    --json, --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit gpu info:
  options: [--config=X, --connection=X, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X, -H/--hosts,
    -c/--config, -i/--inventory, -l/--limit]
bpfkit gpu power:
  argument 1: [many, one]
  options: [--config=X, --connection=X, --dry-run, --for=X, --force, --gpus=X, --hosts=X, --inventory=X, --inventory=X...,
    --json, --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit gpu reset:
  options: [--config=X, --connection=X, --dry-run, --force, --gpus=X, --hosts=X, --inventory=X, --inventory=X...,
    --json, --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit gpu set:
  argument 1: [many, one]
  options: [--config=X, --connection=X, --dry-run, --for=X, --force, --gpus=X, --hosts=X, --inventory=X, --inventory=X...,
    --json, --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit tc:
  commands: [add, info, reset]
bpfkit tc add:
  argument 1: [many, none, one]
  options: [--all-traffic, --config=X, --connection=X, --dry-run, --for=X, --force, --hosts=X, --interface=X, --inventory=X,
    --inventory=X..., --jitter=X, --json, --latency=X, --limit=X, --loss=X, --site=X, --site=X..., -H/--hosts, -c/--config,
    -i/--inventory, -l/--limit]
bpfkit tc info:
  options: [--config=X, --connection=X, --hosts=X, --interface=X, --inventory=X, --inventory=X..., --json, --limit=X,
    -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit tc reset:
  options: [--config=X, --connection=X, --dry-run, --force, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit mlnx:
  commands: [add, info, reset]
bpfkit mlnx add:
  argument 1: [many, one]
  options: [--class=X, --config=X, --connection=X, --dry-run, --for=X, --force, --hosts=X, --interface=X, --inventory=X,
    --inventory=X..., --json, --limit=X, --site=X, --site=X..., -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit mlnx info:
  options: [--config=X, --connection=X, --hosts=X, --interface=X, --inventory=X, --inventory=X..., --json, --limit=X,
    -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit mlnx reset:
  options: [--config=X, --connection=X, --dry-run, --force, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit ip:
  commands: [add, info, rate, reset]
bpfkit ip add:
  argument 1: [many, one]
  options: [--config=X, --connection=X, --dry-run, --for=X, --force, --hosts=X, --interface=X, --inventory=X, --inventory=X...,
    --json, --limit=X, --site=X, --site=X..., -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit ip info:
  options: [--config=X, --connection=X, --hosts=X, --interface=X, --inventory=X, --inventory=X..., --json, --limit=X,
    -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit ip rate:
  argument 1: [one]
  options: [--config=X, --connection=X, --dry-run, --for=X, --force, --hosts=X, --interface=X, --inventory=X, --inventory=X...,
    --json, --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit ip reset:
  options: [--config=X, --connection=X, --dry-run, --force, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit net:
  commands: [check]
bpfkit net check:
  options: [--all-pairs, --config=X, --connection=X, --hosts=X, --interface=X, --inventory=X, --inventory=X...,
    --json, --limit=X, --seconds=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit reset:
  options: [--config=X, --connection=X, --dry-run, --force, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit init:
  argument 1: [many, none, one]
  options: [--dry-run, --force, --hosts=X, --image=X, --inventory=X, --json, -H/--hosts, -i/--inventory]
bpfkit doctor:
  options: [--backend=X, --collective, --config=X, --connection=X, --gpus=X, --hosts=X, --image=X, --interface=X,
    --inventory=X, --inventory=X..., --json, --limit=X, --nproc=X, --runtime=X, --timeout=X, -H/--hosts, -c/--config,
    -i/--inventory, -l/--limit]
bpfkit authorize:
  options: [--accept-new, --config=X, --connection=X, --dry-run, --hosts=X, --inventory=X, --inventory=X..., --json,
    --key=X, --limit=X, --new-key, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit completion:
  argument 1: [none, one]
  options: [--json]
bpfkit exec:
  argument 1: [many, one]
  options: [--config=X, --connection=X, --dry-run, --hosts=X, --inventory=X, --inventory=X..., --json, --limit=X,
    --run=X, --stream, --sudo, --timeout=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit shell:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --dry-run, --env=X, --env=X..., --force, --gpus=X, --hosts=X, --image=X,
    --inventory=X, --inventory=X..., --json, --limit=X, --mount=X, --mount=X..., --run=X, --runtime=X, --workdir=X,
    -H/--hosts, -c/--config, -e/--env, -i/--inventory, -l/--limit, -v/--mount]
bpfkit image:
  commands: [build, push]
bpfkit image build:
  argument 1: [none, one]
  options: [--base=X, --build-arg=X, --build-arg=X..., --config=X, --connection=X, --dry-run, --file=X, --hosts=X,
    --inventory=X, --inventory=X..., --json, --limit=X, --network=X, --no-cache, --on=X, --push, --runtime=X, --tag=X,
    -H/--hosts, -c/--config, -f/--file, -i/--inventory, -l/--limit, -t/--tag]
bpfkit image push:
  argument 1: [none, one]
  options: [--config=X, --connection=X, --dry-run, --from=X, --hosts=X, --inventory=X, --inventory=X..., --json,
    --limit=X, --runtime=X, -H/--hosts, -c/--config, -i/--inventory, -l/--limit]
bpfkit lab:
  commands: [cut, down, heal, up]
bpfkit lab cut:
  argument 1: [one]
  options: [--dir=X, --dry-run, --json]
bpfkit lab down:
  options: [--dir=X, --dry-run, --json]
bpfkit lab heal:
  argument 1: [one]
  options: [--dir=X, --dry-run, --json]
bpfkit lab up:
  options: [--apptainer, --base-image, --bin=X, --colleague, --cpus=X, --dir=X, --dry-run, --gpus=X, --hosts=X,
    --ipv6, --json, --jump, --link-rate=X, --management-rate=X, --memory=X, --mixed-nics, --multiqueue, --no-docker,
    --password-login, --podman, --port=X, --share=X, --share=X..., --shared-home, --slurm, --sudo=X, --user=X, -n/--hosts]
  values of --sudo: [free, none, password]
bpfkit sim:
  options: [--admission=X, --allocation=X, --allocation=X..., --backfill, --cluster=X, --csv=X, --describe, --durations=X,
    --first-round=X, --format=X, --jobs-csv=X, --jobs=X, --json, --load=X, --load=X..., --measure=X, --mix=X, --mix=X...,
    --models=X, --multi-gpu, --no-backfill, --no-cache, --placement=X, --plots=X, --policy=X, --policy=X..., --preemption-cost=X,
    --prioritise-measured, --prioritize-measured, --record=X, --round=X, --rules=X, --seed=X, --sensitivity=X, --sensitivity=X...,
    --start-cost=X, --static, --time-unit=X, --trace=X, --workers=X]
  values of --durations: [long, short]
  values of --models: [mix, none, trace]
  values of --rules: [blox, live, synergy]
  values of --time-unit: [h, min, ms, s]
bpfkit queue:
  commands: [cancel, drain, history, join, logs, ls, serve, submit, wait]
bpfkit queue cancel:
  argument 1: [many, one]
  options: [--dir=X, --dry-run, --json]
bpfkit queue drain:
  argument 1: [many, one]
  options: [--dir=X, --dry-run, --json, --now]
bpfkit queue history:
  argument 1: [one]
  options: [--dir=X, --json]
bpfkit queue join:
  argument 1: [many, one]
  options: [--dir=X, --dry-run, --json]
bpfkit queue logs:
  argument 1: [one]
  options: [--dir=X, --follow, --json, --rank=X, -f/--follow]
bpfkit queue ls:
  argument 1: [many, none, one]
  options: [--all, --dir=X, --json, -a/--all]
bpfkit queue serve:
  options: [--admission=X, --allocation=X, --backfill, --config=X, --connection=X, --dir=X, --dry-run, --group=X,
    --hosts=X, --image=X, --inventory=X, --inventory=X..., --json, --lease=X, --limit=X, --no-backfill, --patience=X,
    --placement=X, --policy=X, --round=X, --runtime=X, --sensitivity=X, --sensitivity=X..., --slots=X, -H/--hosts,
    -c/--config, -i/--inventory, -l/--limit]
bpfkit queue submit:
  argument 1: [many, none, one]
  options: [--config=X, --cpus-per-gpu=X, --dir=X, --dry-run, --duration=X, --env=X, --env=X..., --gpus=X, --image=X,
    --install, --json, --launch=X, --memory-per-gpu=X, --model=X, --mount=X, --mount=X..., --name=X, --priority=X,
    --profile=X, --restartable, --steps=X, --workdir=X, -c/--config, -e/--env, -v/--mount]
bpfkit queue wait:
  argument 1: [many, none, one]
  options: [--dir=X, --json]
