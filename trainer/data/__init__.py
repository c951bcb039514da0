"""Users' clips: finding, reading and writing them."""
