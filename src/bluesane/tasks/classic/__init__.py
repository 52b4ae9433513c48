"""Gymnasium's classic control tasks, compiled. They do not need Gymnasium."""
