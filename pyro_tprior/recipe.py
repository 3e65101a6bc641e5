"""What a run's config.json holds."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from typing import Any

from .data import Dataset, Schema, read
from .training.config import Config

FORMAT_VERSION = 1
# The options that may differ when a run is resumed.
ADJUSTABLE = ("epochs", "device")


@dataclass(frozen=True)
class Recipe:
    """All that it takes to build the model and to go on training it."""

    config: Config
    schema: Schema
    data: dict[str, Any]  # The training data's source, row counts and hash.
    parts: dict[str, dict[str, Any]]
    step: str

    def to_json(self) -> dict[str, Any]:
        record = asdict(self)
        return {"format_version": FORMAT_VERSION, **record.pop("config"), **record}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Recipe":
        others = {name: record.pop(name) for name in ("data", "parts", "step")}
        return cls(schema=Schema(**record.pop("schema")), config=Config(**Config.parse(record)), **others)

    def fingerprint(self) -> str:
        """Ties weights to the config.json that they were saved with."""
        fixed = {name: value for name, value in self.to_json().items() if name not in ADJUSTABLE}
        return hashlib.sha256(json.dumps(fixed, sort_keys=True).encode()).hexdigest()

    def read(self, data: Any, data_dir: str | os.PathLike | None) -> Dataset:
        """The given data, or else what lies where the training data lay."""
        if data is None and self.data["source"] is None:
            raise ValueError("this run was trained on data in memory, so it needs to be given the data")
        return read(self.data["source"] if data is None else data, self.schema, data_dir=data_dir)

    def was_trained_on(self, data: Dataset) -> bool:
        return data.digest() == self.data["sha256"]
