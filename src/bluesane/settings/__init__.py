"""Frozen settings: how they are declared, validated, parsed and read from a file."""
