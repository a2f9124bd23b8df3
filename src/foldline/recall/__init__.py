"""Getting hidden history back: search, pages of exact text, and the two tools that offer them."""
