import numpy as np
import pytest

from fedcbt_secure import Sites, read, simulate, synthetic_hospitals
from fedcbt_secure.data.atlases import ATLASES
from fedcbt_secure.files import write_records

OUTCOMES = ["lh_hippocampus", "rh_hippocampus", "mean_fa"]


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """A study and its folder. Cases have a thinner right cuneus and a smaller left hippocampus."""
    folder, rows, random = tmp_path_factory.mktemp("planted"), {}, np.random.default_rng(0)
    for seed, side in enumerate(("lh", "rh")):
        for site, subjects in enumerate(synthetic_hospitals(4, 24, views=2, seed=seed)):
            for number, values in enumerate(subjects.values.copy()):
                values[0, ATLASES["desikan"].index("cuneus")] -= 0.6 * (side == "rh" and number % 2)
                labels = {"subject": f"s{site}-{number}", "site": f"site{site}", "dx": ("control", "case")[number % 2]}
                labels |= dict(zip(OUTCOMES, random.normal(4000, 300, 3) - [900 * (number % 2), 0, 0], strict=True))
                columns = (f"{side}_{region}_{view}" for view in subjects.views for region in subjects.regions)
                rows.setdefault((site, number), labels).update(zip(columns, values.ravel(), strict=True))
    write_records(folder / "table.csv", list(rows.values()))
    dataset = read(folder / "table.csv")
    groups = dataset.populations("dx", {"case": ["case"], "control": ["control"]}, outcomes=OUTCOMES)
    sites, measures = Sites.by_site(dataset, groups, "site", 10), "regions + edges + asymmetry + outcomes"
    result = simulate(
        sites, method="direct", formulas=f"{measures} ~ group", contrast="case-control", out=folder / "out"
    )
    return result, folder / "out"
