"""Where reports go, and when."""
