"""The layouts of a table of events: long, wide and OMOP."""
