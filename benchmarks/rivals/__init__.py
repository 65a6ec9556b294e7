"""Other ways to design nacre. Each is a function `(target, space, n, seed) -> designs`."""
