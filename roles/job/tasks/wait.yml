---
- name: Wait for the job
  when: not ansible_check_mode
  block:
    - name: Find the run
      ansible.builtin.import_tasks: choose.yml

    - name: Wait until the job ends or a rank fails
      ansible.builtin.import_tasks: watch.yml

    - name: Stop what is left of the job
      ansible.builtin.import_tasks: stop.yml
