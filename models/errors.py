"""The error that users can fix themselves."""


class ModelError(Exception):
    """A model or its settings cannot be used. The message names the cause and the fix."""
