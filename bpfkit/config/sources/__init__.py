"""The ways to list hosts. Each gives a Listing, whose variables have Ansible's names."""
