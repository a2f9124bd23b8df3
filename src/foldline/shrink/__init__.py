"""Cheap measures that make tool results smaller without a summary."""
