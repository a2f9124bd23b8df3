"""Replays recorded sessions and measures what each strategy costs and keeps."""
