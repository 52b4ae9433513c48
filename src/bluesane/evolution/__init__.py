"""One run: its plan, its loop and its result."""
