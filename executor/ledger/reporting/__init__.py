"""Searches, figures and erasure: work that no call waits for."""
