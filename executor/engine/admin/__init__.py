"""What people and operators ask for: decisions, searches and erasure."""
