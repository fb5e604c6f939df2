"""Views for notebooks. Each has a plain-text form, and no other package knows of them."""
