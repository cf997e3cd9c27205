"""The statements that the engine runs on calls."""
