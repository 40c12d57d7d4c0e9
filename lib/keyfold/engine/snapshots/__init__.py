"""Rows made from events: one for each active key at each cut-off, with its label."""
