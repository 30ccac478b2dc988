"""The speed of inference, learning and the studies, which need no store."""
