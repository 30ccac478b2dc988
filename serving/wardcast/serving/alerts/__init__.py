"""Alerts once they are raised: people's answers, units that go stale, and delivery."""
