"""Surrogates: from a design's features to a predicted curve and its uncertainty.

`base` says what a surrogate is. `gp`, `mlp`, `field` and `lstm` are one each, and `blend` mixes
them. `networks` has the Flax modules of `mlp` and `field`, and the rest is what they share.
"""
