"""Each API's rules, replies and errors."""
