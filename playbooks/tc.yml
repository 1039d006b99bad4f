---
# ansible-playbook -i INVENTORY playbooks/tc.yml -e tc_limit_rate=10
- name: Limit traffic between the hosts with tc
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  roles:
    - ../roles/tc_limit
