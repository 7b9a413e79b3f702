"""Seeded random data and queries, for comparing doric's executor with PostgreSQL's."""
