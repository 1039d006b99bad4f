"""`authorize`: installs the user's key on hosts that so far take only a password."""
