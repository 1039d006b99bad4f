---
- name: Find the run
  bpfkit_op:
    op: choose_run
    request:
      run: "{{ job_run or job_chosen.run | default(none) }}"
      runs_dir: "{{ job_runs_dir }}"
  register: job_chosen
  run_once: true # noqa: run-once[task]
