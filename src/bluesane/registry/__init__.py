"""The only package that turns a name into a component."""
