"""The results of the simulator, as text, CSV files and figures."""
