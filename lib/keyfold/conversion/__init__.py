"""Opens the runs and the pickled transformers of formats 1 and 2, with `store/migrations.py`."""
