---
argument_specs:
  main:
    short_description: Bring a run's missing files back, and write its results into run.json.
    options:
      traces_run:
        type: str
        description: The run's id; by default the latest.
      traces_runs_dir:
        type: path
        description: Where runs are kept on this machine.
      traces_include:
        type: list
        description: Fetch only files that match one of these patterns.
      traces_exclude:
        type: list
        description: Leave out files that match one of these patterns.
