"""HTML pages, and the HTTP server that serves them."""
