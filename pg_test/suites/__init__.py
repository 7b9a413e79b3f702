"""Runs the regression and isolation suites of PostgreSQL, and explains what differs."""
