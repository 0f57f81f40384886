class Error(Exception):
    """The base of Ringway's exceptions. `node` names the node at fault, if there is one."""

    node: str | None = None


class InvalidError(Error, ValueError):
    """A topology, an option or an argument could never work."""


class UnreachableError(Error, ConnectionError):
    """A node could not be reached, or did not answer in time."""


class FailedError(Error, RuntimeError):
    """A server or a check refused, or something changed under a move."""


class ConflictError(FailedError):
    """A move found a different value at a key's destination."""
