---
# ansible-playbook -i INVENTORY playbooks/status.yml [-e job_run=RUN]
- name: Show how a job is doing
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Show the job's state
      ansible.builtin.import_role:
        name: ../roles/job
        tasks_from: status
