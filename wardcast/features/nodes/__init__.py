"""Works out each kind of node that `node_values.py` and `extraction.py` ask for, for many slices at once."""
