"""The problems on which networks are scored, with a package for each family."""
