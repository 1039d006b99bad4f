---
- name: Find the run
  ansible.builtin.import_tasks: choose.yml

- name: Stop the job, and with it its conditions
  bpfkit_op:
    op: stop_job
    request:
      run: "{{ job_chosen.run | default(none) }}"
  tags: [stop_job]

- name: Run the user's tasks
  ansible.builtin.import_tasks: after.yml
