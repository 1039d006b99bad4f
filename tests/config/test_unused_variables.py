"""What only a playbook would obey is not dropped without a word."""

import pytest

from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import load_project


@pytest.mark.slow
def test_role_variables_and_other_ways_to_root_get_a_note(here, monkeypatch):
    monkeypatch.chdir(here.folder)
    here.write(
        "hosts.ini",
        """\
        a ansible_connection=local ansible_become_method=sudo job_queue=other-tools
        b ansible_connection=local ansible_become_method=community.general.doas job_bandwidth=1
        c ansible_connection=local job_bandwidth=2
        """,
    )
    notes = sorted(load_inventory(load_project(), ["hosts.ini"]).notes)
    assert len(notes) == 2
    assert notes[0].startswith(
        "hosts.ini:2: ansible_become_method is not used: the command line becomes root"
    )
    assert "job_bandwidth is not used: only playbooks read a role's variables" in notes[1]
    assert here.in_process("status", "-i", "hosts.ini").stderr.count("is not used") == 2
