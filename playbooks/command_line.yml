---
# The command line runs this, and picks the tasks by their tags. Their requests come from it, not from variables.
- name: Change the hosts
  hosts: "{{ bpfkit_hosts | default('!all') }}" # run by hand, it reaches no host
  gather_facts: false
  tasks:
    - name: Run the user's tasks before the job
      any_errors_fatal: true
      tags: [before]
      block:
        - name: Include the user's tasks
          ansible.builtin.include_tasks: "{{ job_before }}"

    - name: Install what the job needs
      bpfkit_op:
        op: install_job
      tags: [install_job]

    - name: Apply the conditions provisionally
      bpfkit_op:
        op: apply_conditions
      become: true
      tags: [apply_conditions]

    - name: Start the job provisionally
      bpfkit_op:
        op: start_job
      tags: [start_job]

    - name: Stop the job
      bpfkit_op:
        op: stop_job
      tags: [stop_job]

    - name: Reset the conditions
      bpfkit_op:
        op: reset_conditions
      become: true
      tags: [reset_conditions]

    - name: Run the user's tasks after the job
      tags: [after]
      block:
        - name: Include the user's tasks
          ansible.builtin.include_tasks: "{{ job_after }}"
