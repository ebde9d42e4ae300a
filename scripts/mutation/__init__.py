"""Mutation testing, run by scripts/mutate."""
