"""Work on a whole data set at once."""
