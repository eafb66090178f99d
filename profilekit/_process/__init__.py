"""The default run's hold on its process: exit, signals, stalls, forks and workers."""
