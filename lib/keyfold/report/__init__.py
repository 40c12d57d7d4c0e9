"""The HTML report that every `train` writes: one file, with no script, that needs no network."""
