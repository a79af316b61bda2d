"""Job groups: their members, stages and trees, and the settling that ends them."""
