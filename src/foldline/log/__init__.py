"""The append-only log, and the view that is a function of it."""
