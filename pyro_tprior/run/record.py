"""What a run folder records, in today's format."""

import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from torch import Tensor

from ..data import Dataset, Schema, read
from ..data.dataset import Split
from ..inference.fitted import Fitted
from ..tables.series.dynamics import Dynamics
from ..training.options import Config, dialect_of
from ..training.parts import blueprint_for
from ..training.roles import with_roles
from ..vae import VAE


@dataclass(frozen=True)
class TrainingData:
    source: str | None  # A path or a built-in name. It is None for data in memory.
    sha256: str
    training_rows: int
    validation_rows: int
    split_by_unit: bool = True  # Whether copies of a row lie on one side of the split.


@dataclass(frozen=True)
class Record:
    """config.json: all that it takes to build the model and to go on training it."""

    config: Config
    schema: Schema
    data: TrainingData
    parts: dict[str, dict[str, Any]]
    step: str
    id: str  # Ties the tensor files to it.
    dynamics: Dynamics | None = None  # Of a series. The schema is then that of its residuals.

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = asdict(self) | {"dynamics": self.dynamics and self.dynamics.to_json()}
        return record.pop("config") | record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Record":
        own = {each.name: record.pop(each.name) for each in fields(cls)[1:]}
        own["dynamics"] = own["dynamics"] and Dynamics.from_json(own["dynamics"])
        config = Config(**record)
        schema = blueprint_for(config).schema_type(**own.pop("schema"))
        return cls(config, schema, TrainingData(**own.pop("data")), **own)

    @property
    def users_schema(self) -> Schema:
        return self.dynamics.users_schema(self.schema) if self.dynamics else self.schema

    def as_trained_on(self, data: Dataset) -> Dataset:
        """The rows as training sees them, which for a series is as residuals."""
        if not self.dynamics:
            return data
        from ..tables.series.past import Past

        return Past.of(self.dynamics, self.dynamics.series(data)).for_training()

    def read(self, data: Any, data_dir: str | os.PathLike | None, resuming: bool = False) -> Dataset:
        """The given data, or else what lies where the training data lay."""
        if data is None and self.data.source is None:
            raise ValueError("this run was trained on data in memory, so it needs to be given the data")
        source = self.data.source if data is None else data
        dialect = dialect_of(vars(self.config))
        return read(source, self.users_schema, dialect=dialect, data_dir=data_dir, resuming=resuming)

    def split(self, own: Dataset) -> Split:
        """The training and the validation rows of the data that the run was trained on."""
        return with_roles(own, vars(self.config)).split(
            self.config.validation, self.config.seed, self.data.split_by_unit
        )

    def was_trained_on(self, data: Dataset) -> bool:
        try:
            return with_roles(data, vars(self.config)).digest() == self.data.sha256
        except ValueError:  # It lacks the groups or the weights.
            return False


@dataclass
class Trained:
    """weights.safetensors: what training came to."""

    vae: VAE
    history: list[dict[str, float]]
    best_epoch: int
    metrics: dict[str, Any] = field(default_factory=dict)
    fitted: Fitted = field(default_factory=Fitted)
    failure: str | None = None  # How training diverged, if it did.

    @property
    def device(self) -> str:
        return str(next(self.vae.parameters()).device)

    def to_state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = {f"best.{name}": tensor for name, tensor in self.vae.state_dict().items()}
        tensors |= {f"fitted.{name}": tensor for name, tensor in self.fitted.tensors().items()}
        return tensors, {name: vars(self)[name] for name in ("history", "best_epoch", "metrics", "failure")}

    @classmethod
    def from_state(cls, vae: VAE, tensors: dict[str, Tensor], notes: dict[str, Any]) -> "Trained":
        """Load the best weights into `vae`, from the weights file or from a checkpoint."""

        def group(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        try:
            vae.load_state_dict(group("best."))
        except RuntimeError as error:
            raise ValueError(f"the saved weights do not fit this model: {' '.join(str(error).split())}") from error
        fitted = Fitted.from_tensors(group("fitted."))
        return cls(vae, notes["history"], notes["best_epoch"], notes.get("metrics", {}), fitted, notes.get("failure"))
