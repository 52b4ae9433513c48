"""Neuroevolution of augmenting topologies (Stanley and Miikkulainen, Evolutionary Computation 10, 2002)."""
