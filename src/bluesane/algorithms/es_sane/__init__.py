"""Rezaee's self-adaptive SANE."""
