"""Turns a Python function into a graph of scalar operations without branches, which can run in vector lanes."""
