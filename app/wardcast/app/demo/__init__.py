"""The simulated wards that `wardcast demo` serves and `wardcast simulate` publishes."""
