"""Model files, and the pure functions from facts to episodes, slices, findings, risks and lessons."""
