"""The parts of the spool (`files.spool`): its scratch database, its sort, and its versions and patients."""
