"""Every failure of the library. The message names the cause and, if there is one, the remedy."""


class Error(Exception):
    """The base of the others. By itself, a bug in Warploom."""


class InvalidArgumentError(Error, ValueError):
    """The caller broke a rule of the call."""


class NotFoundError(Error, FileNotFoundError):
    """A file, model or weight does not exist."""


class BadDataError(Error, ValueError):
    """A file exists but is damaged or of the wrong kind."""


class UnsupportedError(Error, NotImplementedError):
    """The input is valid, and Warploom does not handle it."""


class FileError(Error, OSError):
    """Reading or writing failed."""


class NetworkError(Error, ConnectionError):
    """The hub could not be reached, or refused."""


class DeviceError(Error, RuntimeError):
    """A device is missing, or failed."""


class OutOfMemoryError(Error, MemoryError):
    """The device lacks the memory. Smaller requests still work."""
