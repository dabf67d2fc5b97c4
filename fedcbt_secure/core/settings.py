"""How a study learns and what protects it. The same settings serve the API, the commands and the study file."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

import msgspec

from ..arguments import require_known
from ..errors import SettingsError
from ..text import shown, suggestion
from .variables import Variable, declarations, declared

Method = Literal["auto", "dgn", "direct"]
RecipeName = Literal["default", "paper"]
Aggregation = Literal["temporal", "plain"]
ProtocolName = Literal["pairwise", "double-mask", "plain"]
Features = Literal["regions", "edges"]
Tested = Literal["regions", "edges", "asymmetry", "outcomes"]

CHOICES = {
    "method": get_args(Method),
    "recipe": get_args(RecipeName),
    "aggregation": get_args(Aggregation),
    "protocol": get_args(ProtocolName),
    "contrast_on": get_args(Tested),
    "harmonise_on": get_args(Features),
    "norms_on": get_args(Features),
    "predict_on": get_args(Features),
}
RANGES: dict[str, tuple[type, float, float]] = {
    "rounds": (int, 1, 100_000),
    "fraction": (float, 0.001, 1),
    "learning_rate": (float, 1e-6, 10),
    "epochs": (int, 1, 1000),
    "seed": (int, 0, 2**32 - 1),
    "epsilon": (float, 0.05, 1000),
    "delta": (float, 1e-10, 0.01),
    "colluders": (int, 0, 254),
    "sample_rate": (float, 0.01, 1),
    "reply_interval": (float, 0, 3600),
    "model_weights": (int, 1, 2**24),
    "holdout": (float, 0.05, 0.5),
}
_SWITCHES = ("early_stopping", "view_means", "harmonise", "norms")
_MOST_NAMES = {"contrasts": 8, "formulas": 8, "covariates": 16, "outcomes": 256, "analyses": 16}
_OPTIONAL = (
    "model_weights",
    "learning_rate",
    "rounds",
    "fraction",
    "epsilon",
    "reply_interval",
    "contrast_on",
    "holdout",
    "view_means",
)
# Settings that have an effect only beside the switch that their name starts with.
DETAILS = (
    "predict_on",
    "harmonise_on",
    "harmonise_group",
    "harmonise_formula",
    "norms_on",
    "norms_group",
    "norms_formula",
)
ONLY_WITH_DP = ("delta", "colluders", "sample_rate", "reply_interval")
MEANINGS = {
    "method": "dgn, direct, or auto: dgn, but not with DP, with a predictor, or for networks that it cannot fit",
    "recipe": "default, or paper: Fed-CBT as published",
    "rounds": "most training rounds (100; 750 for the paper's recipe without DP)",
    "fraction": "share of the cohorts that train in a round (1; for the paper's recipe 1/3, or 0.91 if plain)",
    "epochs": "local AdamW steps a round, as in the paper (never with DP)",
    "learning_rate": "Adam's largest step (set for each model)",
    "widths": "channels of each layer, as in 16,16,16 (set for each model)",
    "aggregation": "temporal: stale hospitals weigh less; plain: the mean of those that trained",
    "early_stopping": "stop on a validation split and restore the best weights (never with DP)",
    "seed": "for initial weights, splits and the schedule; never for keys or noise",
    "protocol": "pairwise, or double-mask (survives single dropouts; needs DP)",
    "epsilon": "turns on differential privacy, with this budget for the whole study",
    "delta": "DP: the chance that the epsilon bound fails",
    "colluders": "DP: hospitals that may side with the coordinator; all but one is local DP",
    "sample_rate": "DP, or a predictor: chance that a subject takes part in a round",
    "reply_interval": "DP: replies are delayed to a multiple of this many seconds (sized for 500 subjects)",
}
# What a study asks besides its templates.
QUESTIONS = {
    "contrasts": "what to test: two groups, as in asd-control, or a term, as in age or group:age",
    "formulas": "a model, as in 'group * age + sex' or 'area ~ group + icv' (the groups and all covariates)",
    "subset": "fit the models to these subjects only, as in group=patients or 'age=18:65 & sex=F'",
    "covariates": "what every hospital must give for each subject",
    "ranges": "a numeric covariate's range and unit, as in age=5:90 or 'age=5:90 years'",
    "levels": "a categorical covariate's levels, as in sex=F,M",
    "outcomes": "numbers with no network that every hospital gives, such as subcortical volumes",
    "analyses": "further analyses, by name",
    "contrast_on": "test only these (regions, edges and outcomes; with DP, edges only for matrices)",
    "holdout": "share of each hospital's subjects that are kept back to score the templates",
    "view_means": "release each view's mean network (yes; with DP no, since it costs budget)",
    "norms": "learn what is usual for a person's age and other covariates, for `fedcbt score`",
    "norms_on": "edges: learn norms for each edge too (regions; edges where the views are matrices)",
    "norms_group": "learn the norms from this group alone, such as the controls (everyone)",
    "norms_formula": "the terms of the norms (a spline of age, and the other covariates)",
    "predict": "train a predictor of this covariate, or of the group",
    "predict_on": "edges: predict from the edges (regions; edges where the views are matrices)",
    "model": "the predictor: linear, graph, or your own as FILE.py:CLASS (linear)",
    "model_sha256": "of that file, which each party names itself",
    "model_weights": "how many weights that model trains",
}
HARMONISING = {
    "harmonise": "remove each hospital's scanner effect with ComBat, keeping groups' and covariates' (not with DP)",
    "harmonise_on": "harmonise regions, or the edges of matrices (regions where the views are regional measures)",
    "harmonise_group": "estimate the scanners' effects from this group alone, such as the controls (everyone)",
    "harmonise_formula": "the effects to keep, as in 'group + cr(age, df=4) + sex' (the groups and all covariates)",
}
ALL_MEANINGS = MEANINGS | QUESTIONS | HARMONISING
# Options of the commands, whose settings hold several of them.
_PLURALS = {
    "contrast": "contrasts",
    "formula": "formulas",
    "range": "ranges",
    "outcome": "outcomes",
    "analysis": "analyses",
}


class _KnownKeywords(msgspec.StructMeta):
    """A struct has no `__init__` of its own in which to explain a wrong call."""

    def __call__(cls, *unnamed: object, **named: object) -> Any:
        if unnamed:
            raise SettingsError("Give each setting as a keyword, as in Settings(rounds=50) or Settings(**values).")
        require_known("Settings()", named, cls.__struct_fields__)
        return super().__call__(**named)


class Settings(msgspec.Struct, metaclass=_KnownKeywords, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """See `MEANINGS`, `QUESTIONS` and `HARMONISING`. None takes the recipe's own value."""

    method: Method = "auto"
    recipe: RecipeName = "default"
    rounds: int | None = None
    fraction: float | None = None
    epochs: int = 1
    aggregation: Aggregation = "temporal"
    early_stopping: bool = True
    seed: int = 0
    protocol: ProtocolName = "pairwise"
    epsilon: float | None = None
    delta: float = 1e-5
    colluders: int = 1
    sample_rate: float = 0.5
    reply_interval: float | None = None
    contrasts: Sequence[str] = ()
    covariates: Sequence[str] = ()
    contrast_on: Tested | None = None
    formulas: Sequence[str] = ()
    subset: str | None = None
    holdout: float | None = None
    view_means: bool | None = None
    harmonise: bool = False
    harmonise_on: Features | None = None
    harmonise_group: str | None = None
    harmonise_formula: str | None = None
    norms: bool = False
    norms_on: Features | None = None
    norms_group: str | None = None
    norms_formula: str | None = None
    levels: Sequence[str] = ()
    ranges: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    analyses: Sequence[str] = ()
    learning_rate: float | None = None
    widths: Sequence[int] = ()
    predict: str = ""
    predict_on: Features | None = None
    model: str = ""
    model_sha256: str = ""
    model_weights: int | None = None

    def __post_init__(self) -> None:
        unset = {name for name in (*_OPTIONAL, *DETAILS) if getattr(self, name) is None}
        for name in _MOST_NAMES:
            msgspec.structs.force_setattr(self, name, _names(name, getattr(self, name)))
        if not (self.subset is None or (isinstance(self.subset, str) and self.subset.isprintable())):
            raise SettingsError(f"Give the subset as text, as in group=patients; not as {shown(self.subset)}.")
        for name in ("contrast_on", "subset"):
            if getattr(self, name) and not (self.contrasts or self.formulas):
                option = name.replace("_", "-")
                raise SettingsError(f"--{option} ({name}) has no effect without a contrast. Add --contrast.")
        for name, choices in CHOICES.items():
            # A user's `module:Class` is no `ProtocolName`, so no file can hold one: msgspec refuses it before this.
            if name in unset or (name == "protocol" and isinstance(self.protocol, str) and ":" in self.protocol):
                continue
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                raise SettingsError(f"There is no {name} {shown(value)}. {suggestion(str(value), choices)}")
        for name in set(_SWITCHES) - unset:
            if type(value := getattr(self, name)).__name__ != "bool":  # NumPy's has that name too
                raise SettingsError(f"{name} must be True or False, not {shown(value)}.")
            msgspec.structs.force_setattr(self, name, bool(value))
        for name, (kind, least, most) in RANGES.items():
            value = getattr(self, name)
            if name in unset:
                continue
            is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
            if not (is_number and least <= value <= most):
                what = "a whole number" if kind is int else "a number"
                raise SettingsError(f"{name} must be {what} from {least:,} to {most:,}, not {shown(value)}.")
            # 1 and 1.0 must give one study digest.
            msgspec.structs.force_setattr(self, name, kind(value))
        for name, separator in (("levels", ","), ("ranges", ":")):
            msgspec.structs.force_setattr(self, name, declarations(getattr(self, name), separator))
        declared(self.levels, self.ranges)
        msgspec.structs.force_setattr(self, "widths", _widths(self.widths))
        self._check_harmonising()
        self._check_details()
        self._check_predicting()
        if self.is_private and self.epochs > 1:
            raise SettingsError(
                "With DP, hospitals send one noised gradient a round and keep no optimiser state. Use one epoch."
            )
        if self.protocol == "double-mask" and not self.is_private:
            raise SettingsError("double-mask gives up the cohort rule, so it needs DP. Set an epsilon.")
        if self.protocol == "double-mask" and self.fraction not in (None, 1):
            raise SettingsError("double-mask asks every hospital in every round. Leave the fraction at 1.")

    def _check_harmonising(self) -> None:
        if self.harmonise and self.is_private:
            raise SettingsError(
                "Harmonising cannot be combined with DP: a hospital's shift and scale come from all of its subjects, "
                "so one subject would move every other's values, and epsilon would not bound that. Choose "
                "--no-harmonise, or no --epsilon. Contrasts allow for site effects without it."
            )

    def _check_predicting(self) -> None:
        for name in ("predict", "model", "model_sha256"):
            if not (isinstance(value := getattr(self, name), str) and value.isprintable() and len(value) <= 1000):
                raise SettingsError(f"{name} must be one short line of text, not {shown(value)}.")
        if self.model and not self.predict:
            raise SettingsError("--model (model) has no effect without --predict. Say what to predict.")
        if not (self.model in ("", "linear", "graph") or ":" in self.model):
            raise SettingsError(f"Name a model as linear, graph or FILE.py:CLASS, not as {shown(self.model)}.")
        if self.widths and self.predict and self.model != "graph" and self.method != "dgn":
            raise SettingsError("--widths (widths) has no effect on this model. Add --model graph.")
        if self.predict and self.method != "dgn" and (self.epochs, self.recipe) != (1, "default"):
            raise SettingsError("--epochs and --recipe have no effect on a predictor. For a DGN too, add --method dgn.")
        if self.predict and self.holdout is None:
            msgspec.structs.force_setattr(self, "holdout", 0.2)

    def _check_details(self) -> None:
        for name in DETAILS:
            if (value := getattr(self, name)) is None:
                continue
            if not (isinstance(value, str) and value.strip() and value.isprintable() and len(value) <= 1000):
                raise SettingsError(f"{name} must be one short line of text, not {shown(value)}.")
            if not getattr(self, switch := name.partition("_")[0]):
                raise SettingsError(f"--{name.replace('_', '-')} ({name}) has no effect without --{switch}. Add it.")

    @classmethod
    def given(cls, base: "Settings | None", changes: Mapping[str, Any]) -> "Settings":
        """What a user asked for, at the command line or through the API. Nothing asked for may be ignored."""
        if not isinstance(base, Settings | None):
            raise SettingsError(f"Give the settings as keywords or as a Settings, not as {type(base).__name__}.")
        changes = {_PLURALS.get(name, name): value for name, value in changes.items()}
        settings = (base or cls()).changed(**changes)
        for name in () if settings.is_private else ONLY_WITH_DP:
            if name == "sample_rate" and settings.predict:
                continue
            # Every study file of format 1 holds a reply interval, and `epsilon=None` turns the base's DP off.
            is_from_base = name != "reply_interval" and "epsilon" not in changes
            if changes.get(name) is not None or (is_from_base and getattr(settings, name) != getattr(cls(), name)):
                raise SettingsError(f"--{name.replace('_', '-')} ({name}) has no effect without DP. Add --epsilon.")
        return settings

    @property
    def is_private(self) -> bool:
        return self.epsilon is not None

    @property
    def variables(self) -> dict[str, Variable]:
        """The declared covariates, in their order."""
        variables = declared(self.levels, self.ranges)
        return {name: variables[name] for name in self.covariates if name in variables} | variables

    @property
    def compares_groups(self) -> bool:
        """Whether some sum sets a hospital's groups against each other."""
        return bool(self.contrasts or self.formulas or self.harmonise)

    def for_data(self, *, are_measures: bool | None) -> Self:
        """Harmonising, and contrasts with DP, are on regions where the data has any. None is for unseen data."""
        if are_measures is False and self.predict and not self.predict_on:
            return self.changed(predict_on="edges").for_data(are_measures=are_measures)
        if are_measures is False and self.norms and not self.norms_on:
            return self.changed(norms_on="edges").for_data(are_measures=are_measures)
        if are_measures is not None and self.harmonise and not self.harmonise_on:
            return self.changed(harmonise_on="regions" if are_measures else "edges")
        if are_measures is False and not self.contrast_on and (self.contrasts or self.formulas):
            return self.changed(contrast_on="edges")
        return self

    def changed(self, **changes: Any) -> Self:
        return type(self)(**msgspec.structs.asdict(self) | changes)


def _widths(given: object) -> tuple[int, ...]:
    widths = tuple(given) if isinstance(given, Iterable) else (given,)
    if len(widths) > 6 or not all(isinstance(width, Integral) and 1 <= int(width) <= 128 for width in widths):
        raise SettingsError(f"Give the widths as up to 6 whole numbers from 1 to 128, not as {shown(given)}.")
    return tuple(map(int, widths))


def _names(what: str, given: object) -> tuple[str, ...]:
    names, most = (given,) if isinstance(given, str) else given, _MOST_NAMES[what]
    if not isinstance(names, Iterable) or isinstance(names, Mapping):
        raise SettingsError(f"Give the {what} as a list of names, not as {shown(given)}.")
    names = tuple(names)
    if not all(
        isinstance(name, str) and 0 < len(name.strip()) <= (1000 if what == "formulas" else 161) and name.isprintable()
        for name in names
    ):
        raise SettingsError(f"Each of the {what} must be a short, printable name.")
    if not len(set(names)) == len(names) <= most:
        raise SettingsError(f"A study takes up to {most} {what}, each named once.")
    return tuple(map(str, names))
