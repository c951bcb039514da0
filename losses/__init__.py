"""The maths of training: tensors in, tensors out."""
