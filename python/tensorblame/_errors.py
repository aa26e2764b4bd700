"""Exceptions that the commands raise. A failing verdict is returned, not raised."""


class Error(Exception):
    """Invalid usage or unreadable input. The message names the file, the location and the remedy."""


class UnsupportedError(Error):
    """A valid model that uses a feature that tensorblame does not implement."""
