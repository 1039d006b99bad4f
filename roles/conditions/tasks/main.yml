---
- name: Find each host's addresses
  bpfkit_op:
    op: probe
  tags: [probe]

- name: Set nothing unless all hosts have answered
  ansible.builtin.fail:
    msg: "Nothing was set, because of {{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }}."
  when:
    - conditions_state == 'present'
    - ansible_play_hosts | length < ansible_play_hosts_all | length

- name: Set the conditions on all hosts or on none
  when: conditions_state == 'present'
  any_errors_fatal: true
  become: true
  block:
    - name: Apply the conditions provisionally
      bpfkit_op:
        op: apply_conditions
        request: "{{ conditions_request }}"
      tags: [apply_conditions]

    - name: Confirm the conditions
      bpfkit_op:
        op: confirm_conditions
        request: "{{ conditions_request }}"
      when: not ansible_check_mode
      tags: [confirm_conditions]
  rescue:
    - name: Take the conditions back
      ansible.builtin.import_tasks: undo.yml

    - name: Report that nothing was set
      ansible.builtin.fail:
        msg: A host could not set the conditions, so none did.

- name: Reset the conditions
  bpfkit_op:
    op: reset_conditions
    request: "{{ conditions_request }}"
  when: conditions_state == 'absent'
  become: true
  tags: [reset_conditions]

- name: Show the conditions
  when: conditions_state == 'shown'
  block:
    - name: Read the conditions
      bpfkit_op:
        op: describe_conditions
        request: "{{ conditions_request }}"
      register: conditions_found

    - name: Print the conditions
      ansible.builtin.debug:
        var: conditions_found
