"""Background jobs for alerts: delivering them, raising those about stale units, and ending snoozes."""
