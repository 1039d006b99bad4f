---
- name: Limit each host's RDMA traffic in its Mellanox NIC
  ansible.builtin.import_tasks: ../../conditions/tasks/main.yml
  vars: # noqa: var-naming[no-role-prefix]
    conditions_state: "{{ mlnx_limit_state }}"
    conditions_request:
      family: mlnx
      kinds: [mlnx]
      replaces: [mlnx]
      conditions: "{{ mlnx_limit_asks | selectattr('given') | list }}"
      duration_s: "{{ mlnx_limit_hours | float * 3600 }}"
      force: "{{ mlnx_limit_force | bool }}"
    mlnx_limit_asks:
      - kind: mlnx
        given: "{{ mlnx_limit_rate is not none }}"
        typed: "{{ mlnx_limit_rate }}"
        class: "{{ mlnx_limit_class }}"
