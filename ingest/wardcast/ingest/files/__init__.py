"""Reads events from files, and sorts them by time on disk."""
