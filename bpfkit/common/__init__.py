"""What the controller, the Ansible plugin and the hosts share. Python 3.8, and its standard library alone."""
