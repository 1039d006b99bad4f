---
# ansible-playbook -i INVENTORY playbooks/stop.yml [-e job_run=RUN]
- name: Stop a job
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Stop the job
      ansible.builtin.import_role:
        name: ../roles/job
        tasks_from: stop
