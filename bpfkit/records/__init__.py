"""run.json and the runs folder. The Ansible plugin shares this, so it needs no library."""
