"""Hooks in the process: exit, signals, stalls and child processes."""
