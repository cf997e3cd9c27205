"""The API's routes. Each module's `install` adds its own."""
