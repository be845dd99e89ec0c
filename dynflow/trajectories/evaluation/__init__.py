"""Whether to trust a surrogate."""
