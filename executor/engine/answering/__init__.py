"""What becomes of a call after each event, and what the model is told. These functions do no I/O."""
