---
- name: Run the user's tasks
  ansible.builtin.include_tasks:
    file: "{{ job_after }}"
    apply:
      tags: [after]
  when: job_after is not none
  tags: [after]
