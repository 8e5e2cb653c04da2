"""The console: pages and plain forms over the same functions that the API's routes call."""
