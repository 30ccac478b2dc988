"""Maps a site's codes, units, times and identifiers to a model's."""
