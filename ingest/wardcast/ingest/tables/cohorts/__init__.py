"""Reads a cohort's table, with a row for each patient or visit, and drafts a model from one."""
