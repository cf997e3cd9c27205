"""Run the tool calls that a model proposes, each once."""
