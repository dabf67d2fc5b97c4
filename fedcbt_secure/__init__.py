"""Hospitals learn one connectional brain template together without showing anyone their data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that commands start fast and the secure sum stands alone.
_HOMES = {
    "FedCBTError": "errors",
    "Settings": "federation.settings",
    "Sites": "experiments.sites",
    "StudyResult": "federation.result",
    "Subjects": "data.subjects",
    "audit": "experiments.audit.suite",
    "evaluate": "experiments.evaluation",
    "permutation_test": "experiments.comparison",
    "read": "data.reader",
    "reproduce": "experiments.evaluation",
    "save": "experiments.simulation",
    "score_saved": "experiments.evaluation",
    "simulate": "experiments.simulation",
    "synthetic_hospitals": "data.synthetic",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from .data.reader import read as read
    from .data.subjects import Subjects as Subjects
    from .data.synthetic import synthetic_hospitals as synthetic_hospitals
    from .errors import FedCBTError as FedCBTError
    from .experiments.audit.suite import audit as audit
    from .experiments.comparison import permutation_test as permutation_test
    from .experiments.evaluation import evaluate as evaluate
    from .experiments.evaluation import reproduce as reproduce
    from .experiments.evaluation import score_saved as score_saved
    from .experiments.simulation import save as save
    from .experiments.simulation import simulate as simulate
    from .experiments.sites import Sites as Sites
    from .federation.result import StudyResult as StudyResult
    from .federation.settings import Settings as Settings


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
