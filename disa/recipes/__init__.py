"""What a model observes. Each recipe is one module, and `features.RECIPES` lists them."""
