"""Clocks and limits: one `Control` per kind, and the ledger and watcher that see each one undone."""
