"""Traces as a graph, in which waiting is an edge and only work has a length."""
