"""Reaching the database, and knowing that it has kept a commit."""
