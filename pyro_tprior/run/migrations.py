"""Takes what an older format saved to today's, a format at a time. No other code knows that old formats exist."""

import hashlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

from torch import Tensor

Json = dict[str, Any]
State = tuple[dict[str, Tensor], Json]

_FIRST_LAYER = re.compile(r".*\.(en|de)coder\.(.*\.)?0\.weight")
_CLASSES_OF_1 = {
    "pyro_tprior.families.normal.MVNDiag": "mvn-diag",
    "pyro_tprior.families.normal.MVNFull": "mvn-full",
    "pyro_tprior.families.student_t.MVTDiag": "mvt-diag",
    "pyro_tprior.families.student_t.MVTFull": "mvt-full",
    "pyro_tprior.families.student_t.BatchStudentT": "batch-st",
    "pyro_tprior.likelihoods.BernoulliLikelihood": "bernoulli",
    "pyro_tprior.likelihoods.NormalLikelihood": "normal",
    "pyro_tprior.likelihoods.StudentTLikelihood": "student-t",
    "pyro_tprior.vae.VAE": None,
}


def _record_1_to_2(old: Json) -> Json:
    # Format 1 tied its tensors to this hash, so an edit still shows.
    fixed = {name: value for name, value in old.items() if name not in ("epochs", "device")}
    new: Json = old | {"id": hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest(), "parts": {}}
    new["schema"] = {name: value for name, value in old["schema"].items() if name != "density"}
    new["schema"] |= {"levels": {}, "types": {}}
    new["components"] = 1
    for role, part in old["parts"].items():
        if part["instance"] or part["class"] not in _CLASSES_OF_1:
            new["parts"][role] = part | {"class": _CLASSES_OF_1.get(part["class"], part["class"])}
        elif role != "vae":
            new[role] = _CLASSES_OF_1[part["class"]]
    return new


def _state_1_to_2(record: Json, tensors: dict[str, Tensor], notes: Json) -> State:
    if "metrics" in notes:  # The weights file, whose names had no group.
        tensors = {f"best.{name}": tensor for name, tensor in tensors.items() if name != "anomaly_calibration"}
    if record["network"] != "conv":
        for name in filter(_FIRST_LAYER.fullmatch, tensors):
            _untranspose(record, tensors, name.removesuffix("0.weight"))
    notes["id"] = notes.pop("fingerprint")
    return tensors, notes


def _untranspose(record: Json, tensors: dict[str, Tensor], network: str) -> None:
    """Format 1 transposed each widening layer of its own networks, and the first one for a sparse input."""
    role = "encoder" if ".encoder." in network else "decoder"
    marks_missing = record["network"] == "mlp" and bool(record["hide"])
    inputs = math.prod(record["schema"]["shape"]) * (1 + marks_missing) if role == "encoder" else record["latent_dim"]
    sparse = role == "encoder" and record["schema"]["density"] <= 0.04
    for name in (f"{network}{layer}.weight" for layer in (0, 2, 4)):
        if role in record["parts"] or name not in tensors or inputs not in tensors[name].shape:
            return
        if len(tensors[name]) == inputs and (sparse or inputs < tensors[name].size(1)):
            tensors[name] = tensors[name].t().contiguous()
        inputs, sparse = len(tensors[name]), False


def _record_2_to_3(old: Json) -> Json:
    schema = old["schema"] | {"types": {name: _type_2_to_3(facts) for name, facts in old["schema"]["types"].items()}}
    if "kinds" in schema:
        schema["kinds"] = [each | {"unnamed": 0} if each["kind"] == "category" else each for each in schema["kinds"]]
    return old | {
        "links": False,
        "dynamics": None,
        "average": 0.0,
        "optimizer": "adam",
        "weight_decay": 0.0,
        "data": old["data"] | {"split_by_unit": False},
        "schema": schema,
    }


def _type_2_to_3(facts: Json) -> Json:
    """Format 2 saved a categorical's levels a second time, where format 3 saves their type."""
    if "categories" not in facts:
        return facts
    import pandas as pd

    from ..data.io import frames, labels

    others = {name: fact for name, fact in facts.items() if name != "categories"}
    return others | frames.category_facts(pd.Index(list(map(labels.from_json, facts["categories"]))))


def _state_2_to_3(record: Json, tensors: dict[str, Tensor], notes: Json) -> State:
    if (scores := tensors.get("fitted.held_out_scores")) is not None:
        tensors["fitted.held_out_units"] = scores.new_full((), len(scores)).long()
    return tensors, notes


# The first entry takes format 1 to format 2, and so on.
_STEPS: list[tuple[Callable[[Json], Json], Callable[..., State]]] = [
    (_record_1_to_2, _state_1_to_2),
    (_record_2_to_3, _state_2_to_3),
]
FORMAT_VERSION = len(_STEPS) + 1


def upgrade_record(record: Json, to: int = FORMAT_VERSION) -> Json:
    for version in range(record["format_version"], to):
        record = _STEPS[version - 1][0](record) | {"format_version": version + 1}
    return record


def upgrade_state(record: Json, tensors: dict[str, Tensor], notes: Json) -> State:
    """`record` is config.json as it stands, whose format is never newer than a tensor file's."""
    for version in range(notes.pop("format_version", 1), FORMAT_VERSION):
        tensors, notes = _STEPS[version - 1][1](upgrade_record(record, version), tensors, notes)
    return tensors, notes
