"""Evaluation of networks within the limits of a run."""
