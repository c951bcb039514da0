"""A page that plays a model live."""
