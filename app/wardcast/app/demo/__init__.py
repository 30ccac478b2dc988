"""The simulated wards that `wardcast demo` serves."""
