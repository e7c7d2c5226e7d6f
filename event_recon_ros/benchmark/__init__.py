"""Benchmarks, with the baselines timed in the same run."""
