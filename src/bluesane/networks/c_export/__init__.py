"""A policy as C99 source. docs/reference/policies.md describes its interface."""
