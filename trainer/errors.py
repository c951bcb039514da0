"""Errors that end a command with one message and no traceback."""


class UserError(Exception):
    """Something the user can fix. The message names the cause and the fix."""


class RankError(UserError):
    """Another rank failed, and this one stops with it."""


class ReportedError(UserError):
    """The cause has been printed already; only the exit is left."""


class NonFiniteError(Exception):
    """Raised on every rank at once, so that all can skip the update. It never ends a command."""
