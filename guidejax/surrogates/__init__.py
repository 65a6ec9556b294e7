"""Surrogates: from a design's features to a predicted curve and its uncertainty.

`base` says what a surrogate is. `gp`, `mlp`, `field` and `lstm` are one each, and `blend` mixes
them. The other modules hold what they share.
"""
