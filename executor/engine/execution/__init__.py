"""Running a claimed call's tool, and the third commit."""
