"""The shapes of all that passes between the controller and a host, and of what either stores as JSON.

Hosts import these only under `TYPE_CHECKING`. So they never travel, and cost a host nothing.
"""
