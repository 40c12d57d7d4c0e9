"""The job file as typed models."""
