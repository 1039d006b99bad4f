"""Clocks and limits: one module for each kind, and the ledger and watcher that see each one undone."""
