"""Scores the rows of a cohort's table: `visits` finds what each knew by its time, and `risks` predicts from that."""
