"""The pace limiter: a fork of the launcher shares a host's rate among the sockets that the ranks lend it."""
