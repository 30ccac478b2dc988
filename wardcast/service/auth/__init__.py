"""Finds out who is calling an HTTP route, and with which permissions.

Start at `authenticator`. It turns a static token, a signed token (JWT) or a session cookie into a `callers.Caller`.
"""
