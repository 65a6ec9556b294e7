"""Maximising any function on the unit cube."""
