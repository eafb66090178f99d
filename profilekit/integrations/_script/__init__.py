"""What `profilekit run` does to time a script that knows nothing of it."""
