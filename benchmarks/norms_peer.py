"""PCNtoolkit's BLR on pooled tables, for norms.py. It runs in an environment of its own: TRAINING TEST OUT MODEL."""

import sys
import tempfile
import time

import numpy as np
import pandas as pd
from pcntoolkit import BLR, BsplineBasisFunction, NormativeModel, NormData

MODELS = {
    "plain": {},
    "heteroskedastic": {"heteroskedastic": True, "fixed_effect_var": True},
}

if __name__ == "__main__":
    *tables, out, kind = sys.argv[1:]
    frames = [pd.read_csv(each, dtype={"site": str}) for each in tables]
    measures = list(frames[0].columns[3:])
    training, test = (NormData.from_dataframe("data", each, ["age", "sex"], ["site"], measures) for each in frames)
    spline = {"basis_function_mean": BsplineBasisFunction()}
    spline |= {"basis_function_var": BsplineBasisFunction(nknots=3)} if MODELS[kind] else {}
    unsaved = dict.fromkeys(("savemodel", "evaluate_model", "saveresults", "saveplots"), False)
    with tempfile.TemporaryDirectory() as folder:
        model = NormativeModel(BLR(fixed_effect=True, **spline, **MODELS[kind]), save_dir=folder, **unsaved)
        predict, model.predict = model.predict, lambda data: data  # `fit` ends with one, which is no part of fitting
        began = time.process_time()
        model.fit(training)
        seconds = time.process_time() - began
        predict(test)
    expected, z, density = (test[name].sel(response_vars=measures).to_numpy() for name in ("Yhat", "Z", "logp"))
    # Its densities are of standardised values.
    density = density - np.log(frames[0][measures].std(ddof=0).to_numpy())
    np.savez(out, expected=expected, z=z, log_density=density, seconds=seconds)
