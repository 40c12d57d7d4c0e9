"""The feature families. Each module turns its entry of the job file into features that the engine computes."""
