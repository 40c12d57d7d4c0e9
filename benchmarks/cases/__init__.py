"""The cases. Each module registers its own with `@case`."""
