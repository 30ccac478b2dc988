"""Works out the facts (timed values of variables) that follow only from several resources together."""
