"""Where commands write their rows: a folder or a table, in which new scores replace those of the same rows."""
