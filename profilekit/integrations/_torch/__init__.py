"""What `profilekit run` does to time a PyTorch script that knows nothing of it."""
