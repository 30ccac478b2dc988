"""Compiles the formulas of a model file's scores, such as SOFA, and evaluates them on facts."""
