"""From outcomes to lessons, and from lessons to the next model version."""
