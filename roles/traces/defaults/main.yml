---
traces_run: null
traces_runs_dir: runs
traces_include: []
traces_exclude: []
