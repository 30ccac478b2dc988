"""Work on a whole recorded data set at once, outside live service: `fit`, `predict` and `validate`."""
