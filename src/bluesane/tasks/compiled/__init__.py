"""Users' compiled simulators as tasks."""
