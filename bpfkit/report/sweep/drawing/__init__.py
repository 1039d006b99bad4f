"""One module for each kind of figure. Importing any of them loads matplotlib."""
