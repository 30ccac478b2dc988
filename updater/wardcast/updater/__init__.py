"""Facts to risks and lessons, and lessons to model versions."""
