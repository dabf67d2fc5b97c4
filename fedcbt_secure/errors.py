"""Errors, split by whose fault they are. Each message names the cause and the mend."""


class FedCBTError(Exception):
    """Base of every error that this package raises on purpose. Several arguments are lines of one message."""

    # Whether the same command may succeed later, with nothing changed here.
    may_pass = False

    def __str__(self) -> str:
        return " ".join(map(str, self.args))

    @property
    def lines(self) -> list[str]:
        return list(map(str, self.args))


class DataError(FedCBTError):
    """Input data cannot be used. The message may name subjects, so it is never sent anywhere."""


class SettingsError(FedCBTError):
    """An option, a study file, a key file or a policy is wrong."""


class StorageError(FedCBTError):
    """A file could not be written, is damaged, or would have been overwritten."""


class NotVerified(FedCBTError):
    """A study's folder does not follow from a transcript that its hospitals signed."""


class NetworkError(FedCBTError):
    """The other side could not be reached."""

    may_pass = True


class StudyStopped(FedCBTError):
    """The study cannot go on."""


class StudyStalled(StudyStopped):
    """The study cannot go on until absent hospitals come."""

    may_pass = True


class ProtocolError(FedCBTError):
    """A peer broke the rules. `code` names the rule; neither it nor the text holds any data."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} [{self.code}]"

    @property
    def lines(self) -> list[str]:
        return [str(self)]


class Dropout(ProtocolError):
    """Too few participants answered for a sum to open. It may be asked again without the others."""


class OtherUnits(ProtocolError):
    """This hospital's data is in other units than its peers'. It may come back with a mended file."""

    def __init__(self, *_: str) -> None:  # a worker process hands an error back with its arguments
        super().__init__(
            "other-units",
            "In some view, this hospital's edge weights are several times larger or smaller than those of most "
            "subjects. Bring its data to the study's units, and run the same command again. If they are right "
            "already, a larger hospital's are not: tell the lead.",
        )
