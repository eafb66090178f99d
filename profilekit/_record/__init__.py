"""The hot path: read the clock, append the duration, and fold in batches."""
