"""The method: posterior, support search, selection and result."""
