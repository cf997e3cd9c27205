"""The HTTP API, its keys and metrics, and the operator's console."""
