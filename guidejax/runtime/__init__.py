"""How work is run: batches over cores and devices, and progress."""
