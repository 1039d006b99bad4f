---
- name: Limit what each host sends to the others, with tc
  ansible.builtin.import_tasks: ../../conditions/tasks/main.yml
  vars: # noqa: var-naming[no-role-prefix]
    conditions_state: "{{ tc_limit_state }}"
    conditions_request:
      family: tc
      kinds: [tc]
      replaces: [tc]
      conditions: "{{ tc_limit_asks | selectattr('given') | list }}"
      duration_s: "{{ tc_limit_hours | float * 3600 }}"
      force: "{{ tc_limit_force | bool }}"
    tc_limit_asks:
      - kind: tc
        given: "{{ tc_limit_rate is not none }}"
        typed: "{{ tc_limit_rate }}"
        all_traffic: "{{ tc_limit_all_traffic | bool }}"
