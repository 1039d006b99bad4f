"""Run as a script: reads inventories through Ansible's API. A JSON request in, a JSON reply out.

It has a process of its own because Ansible reads its settings at import, takes over the standard streams,
and insists that they block.
"""

import json
import os
import sys
from collections.abc import Mapping
from typing import Any


def read(sources: list[str], copies: dict[str, str], wanted: list[str]) -> dict[str, Any]:
    from ansible import constants
    from ansible.cli import CLI
    from ansible.inventory.manager import InventoryManager
    from ansible.parsing.dataloader import DataLoader
    from ansible.plugins.loader import init_plugin_loader
    from ansible.template import Templar
    from ansible.vars.hostvars import HostVars
    from ansible.vars.manager import VariableManager

    init_plugin_loader()
    loader = DataLoader()
    vault_ids = list(constants.DEFAULT_VAULT_IDENTITY_LIST)
    loader.set_vault_secrets(CLI.setup_vault_secrets(loader, vault_ids, auto_prompt=False))
    inventory = InventoryManager(loader, sources)
    manager = VariableManager(loader, inventory)
    manager.safe_basedir = False  # or a group_vars/ in the current folder would count
    HostVars(inventory, manager, loader)  # registers itself, for templates that use hostvars
    configured = {
        "ansible_user": constants.DEFAULT_REMOTE_USER,
        "ansible_port": constants.DEFAULT_REMOTE_PORT,
        "ansible_private_key_file": constants.DEFAULT_PRIVATE_KEY_FILE,
    }
    hosts = []
    for host in list(inventory.hosts.values()):
        if original := copies.get(host.vars.get("inventory_file")):
            host.vars.update(inventory_file=original, inventory_dir=os.path.dirname(original))
        variables = {name: value for name, value in configured.items() if value} | manager.get_vars(host=host)
        described = _evaluate(Templar(loader=loader, variables=variables), variables, wanted)
        hosts.append({"name": host.name, "file": variables.get("inventory_file"), **described})
    return {"hosts": hosts, "groups": inventory.get_groups_dict()}


def _evaluate(templar: Any, variables: Mapping[str, Any], wanted: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = dict.fromkeys(variables)  # the other names are checked for their spelling
    for name in values.keys() & wanted:
        try:
            values[name] = _plain(templar.template(variables[name]))
        except Exception as error:  # a template can raise anything
            return {"variables": {}, "problem": f"{name}: {error}"}
    return {"variables": values, "problem": None}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bool):
        raise ValueError("Ansible read a value here as true or false. Put quotes around it")
    return None if value is None else str(value)  # str() also decrypts a vaulted value


def main() -> None:
    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # whatever Ansible or a plugin prints stays out of the reply
        try:
            reply = read(**json.load(sys.stdin))
        except Exception as error:
            reply = {"error": str(error)}
        json.dump(reply, replies)


if __name__ == "__main__":
    main()
