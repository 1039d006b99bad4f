---
- name: Find the run
  bpfkit:
    op: choose_run
    request:
      run: "{{ traces_run }}"
      runs_dir: "{{ traces_runs_dir }}"
  register: traces_chosen
  run_once: true # noqa: run-once[task]

- name: Fetch the files that are missing here
  bpfkit:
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
      bpfkit:
        op: job_result
        request:
          run: "{{ traces_chosen.run }}"

    - name: Write them into the run's record
      bpfkit:
        op: record_results
        request:
          run: "{{ traces_chosen.run }}"
          runs_dir: "{{ traces_runs_dir }}"
      register: traces_recorded
      run_once: true # noqa: run-once[task]
