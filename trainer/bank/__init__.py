"""The reference bank: features of the users' clips and their summaries."""
