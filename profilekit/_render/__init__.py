"""Figures to text."""
