"""Utilities that know nothing of evolution."""
