"""The composition root and the workflows: the one place that wires the services together."""
