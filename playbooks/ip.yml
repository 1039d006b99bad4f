---
# ansible-playbook -i INVENTORY playbooks/ip.yml -e ip_limit_rate=1
- name: Police traffic between the hosts with iptables
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  roles:
    - ../roles/ip_limit
