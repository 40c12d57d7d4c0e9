"""Sources, staging, splits and the published store."""
