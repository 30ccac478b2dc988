"""Reads plain tables that hold no events, such as training cases and experts' judgements."""
