"""Why, what if and what next, for one patient under one model version."""
