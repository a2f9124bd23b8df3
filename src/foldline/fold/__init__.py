"""When to fold, what to fold, and the checkpoint that takes its place. Nothing here does I/O."""
