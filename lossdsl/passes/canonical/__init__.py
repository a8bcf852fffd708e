"""One form for each expression, and what is known about it."""
