"""The closed loop: propose, simulate, refit."""
