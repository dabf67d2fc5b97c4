"""The rows of `leakage.csv`: each attack against the product, and again with the defences off that stop it."""

from collections.abc import Callable, Sequence

from ...core.settings import Settings
from ...text import listing
from ..intervals import Record
from ..runner import Run, Runner
from ..sites import Sites
from . import active, passive
from .leakage import SCHEDULES, recover_updates
from .rows import Row
from .subtraction import subtract_studies
from .weakened import Defence, Off

Attack = Callable[[Sites, int, Off], Row]

DEFENCES: dict[Attack, tuple[Defence, ...]] = {
    active.copied_key: ("pair-labels",),
    active.crafted_model: ("checked-sums",),
    active.rebuild_subjects: ("checked-sums", "stand-ins"),
    active.steered_direct: ("stand-ins",),
    active.steered_training: ("stand-ins",),
    passive.solved_summaries: (),
    active.steered_hospital: (),
    active.steered_paper_recipe: (),
    passive.gradient_matching: ("masks", "stand-ins"),
    passive.template_at_boundary: (),
    passive.template_below_boundary: (),
}


def measure_leakage(
    sites: Sites, exact: Settings, private: Settings, cohorts: Sequence[Sequence[str]] | None, runner: Runner
) -> list[Record]:
    runs = [Run(recover_updates, (sites, exact, schedule, cohorts)) for schedule in SCHEDULES]
    runs += [Run(subtract_studies, (sites, settings)) for settings in (exact, private)]
    for attack, defences in DEFENCES.items():
        runs += [Run(mount, (attack, sites, exact.seed, off)) for off in dict.fromkeys([(), defences])]
    runs.append(Run(active.crafted_model_with_dp, (sites, private)))
    return [record for each in runner.map("leakage", runs) for record in (each if isinstance(each, list) else [each])]


def mount(attack: Attack, sites: Sites, seed: int = 0, off: Off = ()) -> Record:
    row = attack(sites, seed, off)
    if off:
        row = row._replace(schedule=f"{row.schedule}-undefended", meaning=f"the same attack, without {listing(off)}")
    return row.record
