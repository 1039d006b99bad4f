---
conditions_state: absent
conditions_force: false
conditions_request:
  force: "{{ conditions_force | bool }}"
