"""A distributed job: which rank this is, and passing figures to rank 0."""
