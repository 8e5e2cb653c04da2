"""The commands that call a running service over HTTP. They import nothing of the service, so they start fast."""
