"""What gpuslice raises. Each message names the cause, and the sizes involved."""


class Error(Exception):
    """The base of the others."""


class OutOfMemoryError(Error, MemoryError):
    """A request did not fit. The resource stays usable."""


class InvalidError(Error, ValueError):
    """A wrong argument, a double free, or a pointer of another resource."""


class NoCardError(Error, RuntimeError):
    """There is no GPU, or none with that ordinal."""


class UnsupportedError(Error, NotImplementedError):
    """This vendor or this card lacks the primitive."""


class DriverError(Error, RuntimeError):
    """A call of the vendor's driver failed."""


class TaskError(Error, RuntimeError):
    """A task of a run failed. `task` is its name, and `__cause__` its own error."""

    task: str


class InstallError(Error, RuntimeError):
    """A framework cannot be put on the pool: it is too late, or something is missing."""
