"""Runs the plans of `fold` and `shrink` against a store and a model."""
