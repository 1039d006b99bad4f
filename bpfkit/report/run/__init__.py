"""The report on one run or set of traces, and the comparison of two."""
