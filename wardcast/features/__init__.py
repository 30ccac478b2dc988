"""From a patient's facts to their episodes, and to each node's value and state in each slice."""
