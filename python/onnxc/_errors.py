class Error(Exception):
    """Every failure of onnxc is an Error. The message names the cause and the remedy."""


class CompileError(Error):
    """The compiler refused the model or the options, or tuning failed."""


class InputError(Error, ValueError):
    """The inputs' names, types or shapes are not the model's, or an index is out of range."""


class CompileWarning(UserWarning):
    """The compiler has warned, for example that tasks are not tuned."""
