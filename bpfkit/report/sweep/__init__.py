"""The report on a sweep: its tables, figures, page and methods paragraph."""
