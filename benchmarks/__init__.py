"""Benchmarks. Run each as `python -m benchmarks.NAME`; `--quick` takes seconds."""
