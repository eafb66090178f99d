"""Plain data and arithmetic: no I/O and no clock."""
