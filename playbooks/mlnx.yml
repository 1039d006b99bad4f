---
# ansible-playbook -i INVENTORY playbooks/mlnx.yml -e mlnx_limit_rate=10
- name: Limit RDMA traffic with mlnx_qos
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  roles:
    - ../roles/mlnx_limit
