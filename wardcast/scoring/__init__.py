"""From features to the risks that are stored and shown."""
