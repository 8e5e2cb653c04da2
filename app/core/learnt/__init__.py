"""Columns that are learnt from the target, and so are made anew inside each fold."""
