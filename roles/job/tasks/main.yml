---
- name: Name the run
  bpfkit_op:
    op: choose_run
    request:
      run: "{{ job_run }}"
      new: true
  register: job_chosen
  run_once: true # noqa: run-once[task]

- name: Prepare all hosts
  any_errors_fatal: true
  block:
    - name: Run the user's tasks
      ansible.builtin.include_tasks:
        file: "{{ job_before }}"
        apply:
          tags: [before]
      when: job_before is not none
      tags: [before]

    - name: Pull the image where it is missing
      bpfkit_op:
        op: pull_image
        request: "{{ job_request }}"

    - name: Check mounts, GPUs and ports
      bpfkit_op:
        op: check_job
        request: "{{ job_request }}"
      register: job_checked

    - name: Install what the job needs
      bpfkit_op:
        op: install_job
        request: "{{ job_request }}"
      when: job_install is not none
      tags: [install_job]

- name: Start on all hosts or on none
  any_errors_fatal: true
  block:
    - name: Apply the conditions provisionally
      bpfkit_op:
        op: apply_conditions
        request: "{{ job_request }}"
      when: job_checked.has_conditions
      become: true
      tags: [apply_conditions]

    - name: Start the job provisionally
      bpfkit_op:
        op: start_job
        request: "{{ job_request }}"
      tags: [start_job]

    - name: Confirm and record the start
      when: not ansible_check_mode
      tags: [confirm]
      block:
        - name: Tie the conditions to the job
          bpfkit_op:
            op: confirm_conditions
            request: "{{ job_request }}"
          when: job_checked.has_conditions
          become: true

        - name: Confirm the job
          bpfkit_op:
            op: confirm_job
            request: "{{ job_request }}"

        - name: Write the run's record
          bpfkit_op:
            op: record_start
            request: "{{ job_request }}"
          run_once: true # noqa: run-once[task]
  rescue:
    - name: Stop what has started
      bpfkit_op:
        op: stop_job
        request:
          run: "{{ job_chosen.run }}"
          patience_s: 1
      failed_when: false # a job that cannot be told ends by itself

    - name: Take the conditions back
      ansible.builtin.import_tasks: ../../conditions/tasks/undo.yml
      when: job_checked.has_conditions

    - name: Report that nothing was started
      ansible.builtin.fail:
        msg: A host could not start the job, so none did.
