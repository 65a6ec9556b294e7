"""The probability that a Gaussian vector lies in a box."""
