"""The Python front door. Its public names are those of `keyfold` itself."""
