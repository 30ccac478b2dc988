"""From a patient's facts (timed values) to their episodes (periods at risk), and the features of each time step."""
