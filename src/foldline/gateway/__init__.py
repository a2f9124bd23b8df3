"""One gateway behind `wrap`, the HTTP clients and `serve`."""
