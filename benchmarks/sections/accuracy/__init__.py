"""How well the models predict, and how soon drift is noticed."""
