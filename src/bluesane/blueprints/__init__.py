"""Functional blueprints, which change a run when it is under stress."""
