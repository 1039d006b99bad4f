---
# ansible-playbook -i INVENTORY playbooks/run.yml -e job_steps=30 -e job_bandwidth=1 -e job_profile=torch
- name: Run a job under its conditions, and bring its files back
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Start the job
      ansible.builtin.import_role:
        name: ../roles/job
    - name: Wait for the job
      ansible.builtin.import_role:
        name: ../roles/job
        tasks_from: wait
    - name: Collect the files
      ansible.builtin.import_role:
        name: ../roles/traces
      vars:
        traces_run: "{{ job_chosen.run }}"
        traces_runs_dir: "{{ job_runs_dir }}"
    - name: Fail as the job did
      ansible.builtin.fail:
        msg: "{{ job_outcome.failure }}"
      when: job_outcome.failure | default(none) is not none
