"""Comparisons, evidence and presets."""
