"""Network forms, batches of networks, and standalone policies."""
