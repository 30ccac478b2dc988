"""Answers for each row of a cohort's table: `risks` for `wardcast predict`, and `explanations` for why."""
