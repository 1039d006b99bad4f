---
ip_limit_state: present
ip_limit_rate: null
ip_limit_connections: null
ip_limit_sites: []
ip_limit_hours: 24
ip_limit_force: false
