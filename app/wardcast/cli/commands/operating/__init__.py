"""Commands for operators: inspect and steer a running store."""
