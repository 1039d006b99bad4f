---
# ansible-playbook -i INVENTORY playbooks/start.yml -e '{"job_command": ["python", "/data/train.py"]}'
- name: Start a job
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Start the job
      ansible.builtin.import_role:
        name: ../roles/job
