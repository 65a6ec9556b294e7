"""The probability that a design meets a specification, made of a term for each requirement."""
