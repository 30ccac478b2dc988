"""Reports what a model understands of a sample of a feed."""
