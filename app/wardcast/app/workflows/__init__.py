"""The workflows that read and write files: drafting, fitting, predicting, validating, checking and replaying.

They share these parameters. `model` is a shipped model's name, a model file, a fitted folder, or one of those
already loaded. Among the files may be tables in memory. `site_file` maps a hospital's local codes and units. `encoding`
is that of the input files, and None means UTF-8. Durations are in ms.
"""
