"""From a table to a job: what `keyfold init` works out. `docs/init.md` describes the method.

sample -> roles -> keys (with entities) -> other features -> model -> a score on rows that had no part in any of it.
"""
