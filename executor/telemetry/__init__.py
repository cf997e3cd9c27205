"""Logs, metrics and spans. They hold references and codes, never arguments or results."""
