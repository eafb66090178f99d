"""What is measured beside the clock. Each sensor only observes the registry."""
