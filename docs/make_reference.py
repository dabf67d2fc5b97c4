"""Writes reference.md from the docstrings of the public API. Run it with `make docs`."""

import inspect
from pathlib import Path

import fedcbt_secure
from fedcbt_secure import secagg
from fedcbt_secure.core.settings import ALL_MEANINGS
from fedcbt_secure.data.dataset import Dataset

PAGE = Path(__file__).with_name("reference.md")
METHODS = {
    "Subjects": ("from_measures", "from_graphs"),
    "Sites": ("of", "dealt", "by_site"),
}


def public():
    """Each documented function and class, by the name under which users call it."""
    found = {name: getattr(fedcbt_secure, name) for name in sorted(fedcbt_secure.__all__, key=str.casefold)}
    for owner, names in METHODS.items():
        kind = found.pop(owner)
        found |= {f"{owner}.{name}": getattr(kind, name) for name in names}
    del found["Settings"], found["FedCBTError"]
    found["Dataset.populations"] = Dataset.populations
    return found | {f"secagg.{name}": getattr(secagg, name) for name in ("secure_sum", "check_protocol")}


def parameters_of(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def entry(name, thing):
    bare = [] if inspect.isclass(thing) else [each.replace(annotation=each.empty) for each in parameters_of(thing)]
    call = "" if inspect.isclass(thing) else f"{name}{inspect.Signature(bare)}\n\n"
    return f"## {name}\n\n```text\n{call}{inspect.getdoc(thing)}\n```\n"


def page():
    defaults = fedcbt_secure.Settings()
    rows = [
        f"| `{name}` | {'' if (default := getattr(defaults, name)) in (None, (), '') else default} | {meaning} |"
        for name, meaning in ALL_MEANINGS.items()
    ]
    return "\n".join(
        [
            "# Reference\n\nMade from the docstrings by `make docs`. Our errors are each a `FedCBTError`.\n",
            *(entry(name, thing) for name, thing in public().items()),
            "## Settings\n\n| Keyword | Default | Meaning |\n|---|---|---|",
            *rows,
            "",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())
