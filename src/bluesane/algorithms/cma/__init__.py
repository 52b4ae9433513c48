"""CMA-ES over all the weights of a network."""
