"""Who may do what: API keys, console sessions, the policy table and the workers."""
