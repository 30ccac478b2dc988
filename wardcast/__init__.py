"""The library that the Wardcast services stand on."""
