"""Threads, batches and coroutines. Nothing here knows what a call is."""
