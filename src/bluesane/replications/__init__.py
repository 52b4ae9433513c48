"""The experiments of three papers, repeated."""
