exec --dry-run:
  .: [hosts]
  .hosts[]: [commands, host, stderr, stdout]
exec:
  .: [hosts]
  .hosts[]: [cut_short, exit_code, host, stderr, stdout]
shell --dry-run:
  .: [commands, exit_code, host]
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
  .: [built_on, commands, id, image]
image build:
  .: [built_on, id, image]
image push --dry-run:
  .: [hosts, image]
  .hosts[]: [action, changed, commands, host]
image push:
  .: [hosts, image]
  .hosts[]: [action, changed, commands, host]
lab up --dry-run:
  .: [base_image, colleague_inventory, dir, dry_run, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab up:
  .: [base_image, colleague_inventory, dir, dry_run, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab cut --dry-run:
  .: [colleague_inventory, cut, dir, dry_run, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab cut:
  .: [colleague_inventory, cut, dir, dry_run, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab heal --dry-run:
  .: [colleague_inventory, cut, dir, dry_run, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab heal:
  .: [colleague_inventory, cut, dir, dry_run, host, hosts, image, inventory, password, ssh_config, user]
  .hosts[]: [address, address6, disk, interface, name]
lab down --dry-run:
  .: [changed, dir, dry_run]
lab down:
  .: [changed, dir, dry_run]
