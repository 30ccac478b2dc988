"""Exact inference by junction tree. `Network` and `DynamicNetwork` are its front ends.

`elimination` orders the variables, `circuit` turns that order into a list of table products, and `propagation`
runs the list over cases. Read `circuit` first: it defines the terms. `loopy` is apart: it approximates.
"""
