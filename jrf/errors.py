"""What jrf raises and warns with."""


class InputError(ValueError):
    """An image, a file or an option cannot be used. The message says which, and what to do."""


class AlignmentWarning(UserWarning):
    """An image's verdict is not ok."""


class PluginWarning(UserWarning):
    """An installed plugin could not be loaded."""
