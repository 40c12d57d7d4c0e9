"""Entries of `features`."""

from keyfold.config.section import Section

SPECS: tuple[type[Section], ...] = ()
