---
- name: Police what the other hosts send, with iptables
  ansible.builtin.import_tasks: ../../conditions/tasks/main.yml
  vars: # noqa: var-naming[no-role-prefix]
    conditions_state: "{{ ip_limit_state }}"
    conditions_request:
      family: ip
      kinds: [ip, ip_connections]
      conditions: "{{ ip_limit_asks | selectattr('given') | list }}"
      sites: "{{ ip_limit_sites }}"
      duration_s: "{{ ip_limit_hours | float * 3600 }}"
      force: "{{ ip_limit_force | bool }}"
    ip_limit_asks:
      - kind: ip
        given: "{{ ip_limit_rate is not none }}"
        typed: "{{ ip_limit_rate }}"
      - kind: ip_connections
        given: "{{ ip_limit_connections is not none }}"
        value: "{{ ip_limit_connections | int }}"
