"""The hot path: read the clock, append, and fold in batches."""
