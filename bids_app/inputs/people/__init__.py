"""Tables about people, as studies keep them."""
