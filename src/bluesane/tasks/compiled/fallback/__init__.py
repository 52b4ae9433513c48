"""Compiles with numba what cannot be traced, to run one episode at a time."""
