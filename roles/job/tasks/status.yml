---
- name: Find the run
  ansible.builtin.import_tasks: choose.yml

- name: Read the job's state
  bpfkit_op:
    op: job_status
    request:
      run: "{{ job_chosen.run }}"
  register: job_status

- name: Print the job's state
  ansible.builtin.debug:
    var: job_status
