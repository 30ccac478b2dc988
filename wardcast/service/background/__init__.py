"""Jobs that a service repeats in background threads, so that a request finds their results already in memory."""
