"""The families that combine or rescale a row's own numbers. In all of them an infinite value counts as missing."""
