"""Whether a page's contents may be published. Every report and the consent sheet open with one of these."""

from dataclasses import dataclass

# Here the best test finds up to 37% of the participants, at 1% false alarms.
_LARGEST_SAFE_EPSILON = 10


@dataclass(frozen=True)
class Publishing:
    is_safe: bool
    verdict: str
    reason: str

    def __str__(self) -> str:
        return f"{self.verdict} {self.reason}"


NO_SUBJECTS = Publishing(True, "Safe to publish, as far as privacy goes.", "It is made from no subject's data.")
EXACT = Publishing(
    False,
    "Not safe to publish without review.",
    "There is no differential privacy. Someone who holds a person's scan can tell from an exact template "
    "whether that person took part, and in which group.",
)
POOLED = Publishing(
    False,
    "Not safe to publish without review.",
    "These figures were computed directly from the subjects given, and no epsilon covers them. If the subjects are "
    "real people, ask whoever answers for their data.",
)
OWN = Publishing(
    False,
    "Not safe to publish or to send on.",
    "This page is for this hospital alone: it shows exact figures about its own subjects.",
)


def of_release(epsilon: float | None) -> Publishing:
    """For what is derived from studies' results alone. `epsilon` is None if any of them is exact."""
    if epsilon is None:
        return EXACT
    if epsilon > _LARGEST_SAFE_EPSILON:
        reason = f"Epsilon {epsilon:.3g} is above {_LARGEST_SAFE_EPSILON}, and so limits little of what can be learnt."
        return Publishing(False, EXACT.verdict, reason)
    return Publishing(
        True,
        "Safe to publish, as far as privacy goes.",
        f"Differential privacy, with epsilon {epsilon:.3g}, bounds what anyone can learn from the results about "
        "one subject. That does not say that they are accurate.",
    )
