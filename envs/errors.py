"""The errors that users meet. The command line prints them as one line, without a traceback."""


class InputError(ValueError):
    """A user's mistake. The message names the bad value and the remedy."""


class CellFault(RuntimeError):
    """The cell cannot go on safely. The arm has been stopped, and stays so until the env is made again."""


class ForceFault(CellFault):
    """The load on the tool passed the cell's own limit."""


class MotionFault(CellFault):
    """A motion was refused: it was not finite, out of reach or out of the workspace, or it never arrived."""
