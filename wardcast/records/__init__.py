"""What a feed sends and what is read from it: events, resources, facts, identities and times."""
