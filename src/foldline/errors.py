"""What foldline raises.

FoldlineError
├── SettingsError     a setting is unknown, malformed or contradicts another
├── InputError        a message, request or file has the wrong shape
│   └── LimitError    or is past a limit of size or nesting
├── DoesNotFitError   what may never be folded is larger than the window
├── SummaryError      the summariser failed, or its summary was refused
└── StoreError        the store could not be opened, read or written
    └── ConflictError another writer appended first
"""


class FoldlineError(Exception):
    pass


class SettingsError(FoldlineError, ValueError):
    pass


class InputError(FoldlineError, ValueError):
    pass


class LimitError(InputError):
    pass


class DoesNotFitError(FoldlineError):
    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(
            f"the instructions, tools, pins and newest messages need {tokens:,} tokens "
            f"after folding everything else, and the window is {window:,}"
        )
        self.tokens = tokens
        self.window = window


class SummaryError(FoldlineError):
    pass


class StoreError(FoldlineError):
    pass


class ConflictError(StoreError):
    pass
