"""Checks on a model's inputs, which flag columns or drop them. `docs/screening.md` describes each."""
