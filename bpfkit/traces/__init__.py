"""Profilers' files -> one table of events -> metrics, one clock, a merged trace."""
