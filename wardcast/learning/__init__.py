"""From outcomes to lessons (labelled training examples), and from those to the next model version."""
