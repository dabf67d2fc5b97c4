"""Users' models, and their gradients by plain autograd, for the tests and the benchmark of training."""

import numpy as np
import torch
from helpers import ROOT, table_of
from pilot import Pilot
from torch import nn
from torch_geometric import nn as graph

from fedcbt_secure.analyses.predict import with_model

WIDTH = 8
# Each layer, and what it takes of the edges' attributes.
LAYERS = {
    "GCNConv": (lambda views: graph.GCNConv(views, WIDTH), lambda edges: [edges[:, 0]]),
    "GraphConv": (lambda views: graph.GraphConv(views, WIDTH, aggr="mean"), lambda edges: []),
    "SAGEConv": (lambda views: graph.SAGEConv(views, WIDTH), lambda edges: []),
    "GATConv": (lambda views: graph.GATConv(views, WIDTH, edge_dim=views), lambda edges: [edges]),
    "NNConv": (
        lambda views: graph.NNConv(views, WIDTH, nn.Linear(views, views * WIDTH), "mean"),
        lambda edges: [edges],
    ),
    "dense": (lambda views: nn.Linear(views, WIDTH), None),
}


class OneLayer(nn.Module):
    def __init__(self, regions, views, layer="GraphConv"):
        super().__init__()
        make, self.of_edges = LAYERS[layer]
        self.layer, self.readout = make(views), nn.Linear(regions * WIDTH, 1)

    def forward(self, x, edge_index, edge_attr):
        hidden = self.layer(x, edge_index, *self.of_edges(edge_attr)) if self.of_edges else self.layer(x)
        return self.readout(hidden.relu().flatten())


class Dense(nn.Module):
    def __init__(self, regions, views, outputs=1, width=4):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(regions * views, width), nn.Dropout(), nn.Tanh(), nn.Linear(width, outputs)
        )

    def forward(self, x, edge_index, edge_attr):
        return self.layers(x.flatten())


def looped(predictor, model, examples, targets):
    """[n, weights]: one backward pass for each subject, through a `model` with the predictor's first weights."""
    state = predictor.state_dict(np.zeros(predictor.size, np.float32))
    model.eval().load_state_dict({name: torch.from_numpy(each) for name, each in state.items()})
    index, rows = torch.from_numpy(predictor.shape.edge_index), []
    for x, edges, target in zip(predictor.shape.nodes(examples.features), examples.edges(), targets, strict=True):
        output = model(torch.from_numpy(x), index, torch.from_numpy(np.tile(edges.T, (2, 1))))
        gradients = torch.autograd.grad(((output - float(target)) ** 2).sum(), list(model.parameters()))
        rows.append(torch.cat([each.flatten() for each in gradients]))
    return torch.stack(rows).numpy()


def pilot_with_documented_model(folder, **settings):
    """A real study of age, in which each party names its own copy of the model in docs/models.md."""
    page = (ROOT / "docs" / "models.md").read_text()
    (folder / "net.py").write_text(page.partition("<<END\n")[2].partition("END\n")[0])
    chosen = with_model(None, {"model": f"{folder / 'net.py'}:Net", **settings})
    pilot = Pilot(folder, subjects=30, predict="age", covariates=["age"], ranges=["age=0:100"], **chosen)
    for place, (name, subjects) in enumerate(zip(pilot.names, pilot.data, strict=True)):
        ages = np.random.default_rng(place).uniform(20, 70, len(subjects))
        table_of(subjects).assign(age=ages).to_csv(folder / f"{name}.csv", index=False)
        pilot.options[name][0] = f"{name}.csv"
    for options in pilot.options.values():
        options += ["--model", "net.py:Net"]
    return pilot
