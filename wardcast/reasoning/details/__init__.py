"""The parts of an explanation: its contributions and summary, recent changes, hidden states, and quotes."""
