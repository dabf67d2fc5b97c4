"""Hospitals learn one connectional brain template together without showing anyone their data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

# Names are imported on first use, so that commands start fast and the secure sum stands alone.
_HOMES = {
    "FedCBTError": "errors",
    "Settings": "core.settings",
    "Sites": "lab.sites",
    "StudyResult": "results.records",
    "Subjects": "data.subjects",
    "audit": "lab.audits.suite",
    "audit_own": "lab.audits.own",
    "evaluate": "lab.evaluation",
    "permutation_test": "lab.comparison",
    "read": "data.reader",
    "reproduce": "lab.evaluation",
    "save": "api",
    "score": "report.scoring",
    "score_saved": "lab.evaluation",
    "simulate": "api",
    "synthetic_hospitals": "data.synthetic",
    "verify": "verification.folders",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from .api import save as save
    from .api import simulate as simulate
    from .core.settings import Settings as Settings
    from .data.reader import read as read
    from .data.subjects import Subjects as Subjects
    from .data.synthetic import synthetic_hospitals as synthetic_hospitals
    from .errors import FedCBTError as FedCBTError
    from .lab.audits.own import audit_own as audit_own
    from .lab.audits.suite import audit as audit
    from .lab.comparison import permutation_test as permutation_test
    from .lab.evaluation import evaluate as evaluate
    from .lab.evaluation import reproduce as reproduce
    from .lab.evaluation import score_saved as score_saved
    from .lab.sites import Sites as Sites
    from .report.scoring import score as score
    from .results.records import StudyResult as StudyResult
    from .verification.folders import verify as verify


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
