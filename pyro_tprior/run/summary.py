"""A few lines that tell what a run did."""

from pathlib import Path

from ..data.given import column_names
from ..data.io.listing import listed
from ..tables.schema import book_of
from ..training.convergence import shortfall
from .record import Record, Trained


def summarise(record: Record, trained: Trained, path: Path | None) -> str:
    config, schema, metrics, data = record.config, record.users_schema, trained.metrics, record.data
    if not metrics:
        return f"Training was cut off after {len(trained.history)} epochs: resume it."
    kept, seconds = trained.history[trained.best_epoch - 1], sum(row["seconds"] for row in trained.history)
    df = f", df {kept['df']:.3g}" if "df" in kept else ""
    ssim = f", SSIM {metrics['ssim']:.3f} (a blank page: {metrics['ssim_blank']:.3f})" if "ssim" in metrics else ""
    judged = "Fit" if metrics["split"] == "training" else "Held out"
    mixture = f" with {config.components} components" if config.components > 1 else ""
    by_kind: dict[str, list[str]] = {"number": [], "integer": [], "category": []}
    for index, name in enumerate(schema.columns or ()):
        by_kind.setdefault(schema.kind(index), []).append(name)
    reason = shortfall(trained.history, config, schema.features)
    lines = {
        "Model": f"{config.prior} prior{mixture}, {config.latent_dim} latents, {config.network} network, "
        f"{config.likelihood} likelihood{' with links' * config.links}",
        "Data": f"{data.training_rows:,} training and {data.validation_rows:,} validation rows "
        f"of shape {tuple(schema.shape)}",
        **{kind.capitalize(): listed(names) for kind, names in by_kind.items()},
        "Targets": listed([column_names(schema)[index] for index in schema.targets]) if schema.inputs else "",
        "Time": record.dynamics.describe(column_names(schema)) if record.dynamics else "",
        "Carried": listed(schema.carried),
        "Rules": f"\n{'':10}".join(book_of(schema).texts),
        "Training": f"{len(trained.history)} epochs in {seconds:.1f} s of {record.step} steps on "
        f"{trained.device}; kept epoch {trained.best_epoch}, loss {kept['loss']:.5g}{df}",
        "Note": f"training has not converged: {reason}" if reason else "",
        judged: f"ELBO {metrics['elbo']:.5g}, RMSE {metrics['rmse']:.4g}{ssim} "
        f"on {metrics['rows']:,} {metrics['split']} rows",
        "Saved": f"{path} (see report.png)" if path else "",
    }
    return "\n".join(f"{title + ':':10}{text}" for title, text in lines.items() if text)
