class ForkError(Exception):
    """A fault that the user can mend. The message names the file and says what to do."""
