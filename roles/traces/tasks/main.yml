---
- name: Find the run
  bpfkit_op:
    op: choose_run
    request:
      run: "{{ traces_run }}"
      runs_dir: "{{ traces_runs_dir }}"
  register: traces_chosen
  run_once: true # noqa: run-once[task]

- name: Fetch the files that are missing here
  bpfkit_op:
    op: collect
    request:
      run: "{{ traces_chosen.run }}"
      runs_dir: "{{ traces_runs_dir }}"
      include: "{{ traces_include }}"
      exclude: "{{ traces_exclude }}"

- name: Record the results
  when: not ansible_check_mode
  block:
    - name: Read each host's results
      bpfkit_op:
        op: job_result
        request:
          run: "{{ traces_chosen.run }}"

    - name: Write them into the run's record
      bpfkit_op:
        op: record_results
        request:
          run: "{{ traces_chosen.run }}"
          runs_dir: "{{ traces_runs_dir }}"
      register: traces_recorded
      run_once: true # noqa: run-once[task]
