"""Benchmarks on a generated web log."""
