---
# ansible-playbook -i INVENTORY playbooks/gpu.yml -e gpu_clock_mhz=1200
- name: Set GPU clocks and power limits
  hosts: "{{ bpfkit_hosts | default('all') }}"
  gather_facts: false
  roles:
    - ../roles/gpu_clock
