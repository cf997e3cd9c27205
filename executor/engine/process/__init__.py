"""What one process keeps for all its calls."""
