---
- name: Limit what each host sends to the others, with tc
  ansible.builtin.import_tasks: ../../conditions/tasks/main.yml
  vars: # noqa: var-naming[no-role-prefix]
    conditions_state: "{{ tc_limit_state }}"
    conditions_request:
      family: tc
      kinds: [tc, latency, jitter, loss]
      replaces: "{{ tc_limit_asks | selectattr('given') | map(attribute='kind') | list }}"
      conditions: "{{ tc_limit_asks | selectattr('given') | list }}"
      sites: "{{ tc_limit_sites }}"
      between: "{{ tc_limit_between }}"
      duration_s: "{{ tc_limit_hours | float * 3600 }}"
      force: "{{ tc_limit_force | bool }}"
    tc_limit_asks:
      - kind: tc
        given: "{{ tc_limit_rate is not none }}"
        typed: "{{ tc_limit_rate }}"
        all_traffic: "{{ tc_limit_all_traffic | bool }}"
      - kind: latency
        given: "{{ tc_limit_latency is not none }}"
        typed: "{{ tc_limit_latency }}"
      - kind: jitter
        given: "{{ tc_limit_jitter is not none or tc_limit_latency is not none }}"
        typed: "{{ tc_limit_jitter or 0 }}"
      - kind: loss
        given: "{{ tc_limit_loss is not none }}"
        typed: "{{ tc_limit_loss }}"
