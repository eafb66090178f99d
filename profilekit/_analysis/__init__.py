"""Conclusions drawn from snapshots: findings, comparisons and stragglers. No I/O and no clock."""
