---
- name: Undo the change
  bpfkit_op:
    op: undo_conditions
  when: not ansible_check_mode
  become: true
  failed_when: false # a host that cannot be told lets the change lapse
