exec --dry-run:
  .: [hosts]
  .hosts[]: [exit_code, host, stderr, stdout]
exec:
  .: [hosts]
  .hosts[]: [exit_code, host, stderr, stdout]
shell --dry-run:
  .: [exit_code, host]
doctor:
  .: [findings, ok]
  .findings[]: [check, fix, found, host, status]
authorize --dry-run:
  .: [hosts]
  .hosts[]: [changed, host, key]
authorize:
  .: [hosts]
  .hosts[]: [changed, host, key]
image build --dry-run:
  .: [id, image]
image build:
  .: [id, image]
image push --dry-run:
  .: [hosts, image]
  .hosts[]: [action, changed, host]
image push:
  .: [hosts, image]
  .hosts[]: [action, changed, host]
lab up --dry-run:
  .: [dir, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab up:
  .: [dir, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab cut --dry-run:
  .: [cut, dir, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab cut:
  .: [cut, dir, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab heal --dry-run:
  .: [cut, dir, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab heal:
  .: [cut, dir, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, disk, interface, name]
lab down --dry-run:
  .: [changed, dir]
lab down:
  .: [changed, dir]
