"""The algorithms, each as frozen settings and a changing population."""
