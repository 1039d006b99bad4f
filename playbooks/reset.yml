---
# ansible-playbook -i INVENTORY playbooks/reset.yml
- name: Undo all of the caller's conditions
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Reset the conditions
      ansible.builtin.import_role:
        name: ../roles/conditions
