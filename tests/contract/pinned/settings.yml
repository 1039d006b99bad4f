exec --dry-run:
  .: [hosts]
  .hosts[]: [commands, host, stderr, stdout]
bad input:
  .: [error]
init --dry-run:
  .: [changed, path, text]
init:
  .: [changed, path, text]
completion:
  .: [script, shell]
bad usage:
  .: [error]
