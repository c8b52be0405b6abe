"""The errors that users see. Each is shown as a message, without a traceback."""


class HarnessError(Exception):
    """The base of every error that is not a finding about TVM."""


class UsageError(HarnessError):
    """An option, a setting or a file is wrong."""


class InfrastructureError(HarnessError):
    """The machine, the network or the installation failed."""


class Unavailable(InfrastructureError):
    """A model could not be downloaded."""


def internal_error(error: Exception) -> str:
    """The message for a bug in the harness."""
    return f"tvm-harness itself failed: {type(error).__name__}: {error}"
