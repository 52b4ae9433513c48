"""Lowell's thesis, under each reading of its method."""
