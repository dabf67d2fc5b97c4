"""How a running study tells someone what is going on."""

from ..core.study import Study


class Observer:
    """Hears how a study is going. This one stays silent."""

    def planned(self, study: Study) -> None:
        """A simulated study is about to start."""

    def attendance(self, text: str) -> None:
        """Who came, and for whom the study waits."""

    def seat(self, name: str, state: str) -> None:
        """A hospital's state at the coordinator has changed."""

    def note(self, text: str) -> None:
        """Something that a person watching should read."""

    def progress(self, task: str, done: int, total: int) -> None:
        """`done` of at most `total` steps of a task are finished."""
