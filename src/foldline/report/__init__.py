"""What a session's owner is shown: its timeline, what it cost, and the viewer. It only reads the log."""
