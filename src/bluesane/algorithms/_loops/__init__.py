"""Compiled index loops. The Python classes that call them hold the rules."""
