"""Images, lenses and recordings, as users bring them."""
