"""The errors that the package itself raises."""


class Unsupported(RuntimeError):
    """A known limit, such as a framework that lacks something we rely on. It is not a bug."""


class BadInput(ValueError):
    """What the user gave cannot be used. The message names the cause."""


class BriefError(RuntimeError):
    """An error that IPython shows without a traceback, which would tell the user nothing."""

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31m{type(self).__name__}\x1b[39m: {self}"]


class CellNotStarted(BriefError):
    """Nothing of the cell ran, and the notebook is as it was."""


class CellCrashed(BriefError):
    """The child process died, and the notebook is as it was."""


class MemoryLimitExceeded(BriefError, MemoryError):
    """The cell was ended for going over --max-memory."""


class CellTimeout(BriefError, TimeoutError):
    """The cell was stopped for going over --timeout."""


class ResumeRefused(BriefError):
    """--resume found no snapshot of this model."""
