"""Opens the runs and the pickled transformers of formats 1 and 2. Nothing else but `store/migrations.py` knows of them."""
