"""The public operation classes, and the decorators that create them."""
