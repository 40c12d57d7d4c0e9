"""Validation splits, models and metrics."""
