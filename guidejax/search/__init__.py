"""Maximising any function, and minimising any sum of squares."""
