"""Turns the text of a table into headings, cells and dates."""
