"""Works out the facts that follow only from several resources together."""
