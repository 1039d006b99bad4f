"""The controller's end of the host program. The Ansible plugin loads it, so it needs no library."""
