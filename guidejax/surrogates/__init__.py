"""Surrogates: from a design to a predicted curve and its uncertainty. One file each."""
