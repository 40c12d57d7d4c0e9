"""Features by key, on Spark or one machine, and honestly validated models on them."""
