"""Worker processes and shared lanes. This package takes callables, and knows nothing of runs."""
