"""Registers, replaces, promotes and rolls back the models in a store."""
