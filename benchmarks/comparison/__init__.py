"""This project, DBOS and plain Celery through the same mishaps, with the chaos benchmark's far side as the judge."""
