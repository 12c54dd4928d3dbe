"""Pooling formulas, and the programs that are derived from them."""
