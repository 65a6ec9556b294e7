"""What the user states: the runs, the design space and the target."""
