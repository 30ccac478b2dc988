"""Reads a cohort: a study's table, with a row for each patient or visit, under the headings that its authors chose."""
