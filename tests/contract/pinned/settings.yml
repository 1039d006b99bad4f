exec --dry-run:
  .: [hosts]
  .hosts[]: [exit_code, host, stderr, stdout]
bad input:
  .: [error]
init --dry-run:
  .: [changed, path, text]
init:
  .: [changed, path, text]
completion:
  .: [shell]
bad usage:
  .: [error]
