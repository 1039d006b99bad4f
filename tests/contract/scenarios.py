"""Every scenario. Each is played on the release to write pinned/NAME.yml, and on this checkout to test it."""

from tests.contract import declared, in_the_lab, on_this_machine

QUICK = [declared.commands, declared.ansible, declared.python, on_this_machine.settings, on_this_machine.sim]
SLOW = [
    on_this_machine.jobs,
    on_this_machine.exit_codes,
    on_this_machine.sweep,
    on_this_machine.methods,
    on_this_machine.report,
]
IN_THE_LAB = [
    in_the_lab.conditions,
    in_the_lab.jobs_on_hosts,
    in_the_lab.predictions,
    in_the_lab.hosts,
    in_the_lab.queue,
]
