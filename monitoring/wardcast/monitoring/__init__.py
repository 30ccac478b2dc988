"""How well the served risks matched what happened, and whether learning is held."""
