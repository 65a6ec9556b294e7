"""Samplers for any density, on BlackJAX. One file each."""
