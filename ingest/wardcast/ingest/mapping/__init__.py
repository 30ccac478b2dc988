"""Translates a hospital's codes, units, times and patient ids into the model's, in the same way for every format.

The model file gives the standard codes and units, and the site file (`site_file`) adds the hospital's own.
`feed_mapping.FeedMapping` gathers the translators for the readers to use.
"""
