---
- name: Watch the job
  bpfkit_op:
    op: await_outcome
    request:
      run: "{{ job_chosen.run }}"
      forks: "{{ ansible_forks }}"
  register: job_outcome

- name: Take another turn
  ansible.builtin.include_tasks: watch.yml
  when: not job_outcome.over
