---
# ansible-playbook -i INVENTORY playbooks/collect.yml [-e traces_run=RUN]
- name: Bring a run's files back
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Collect the files
      ansible.builtin.import_role:
        name: ../roles/traces
