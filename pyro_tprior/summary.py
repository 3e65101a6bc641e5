"""A few lines that tell what a run did."""

from .run import Run

_NAMES_SHOWN = 12


def summarise(run: Run) -> str:
    config, schema, metrics, data = run.config, run.schema, run.metrics, run.recipe.data
    kept = run.epochs[run.best_epoch - 1]
    seconds = sum(row["seconds"] for row in run.epochs)
    lines = {
        "Model": f"{config.prior} prior, {config.latent_dim} latents, {config.network} network, "
        f"{config.likelihood} likelihood",
        "Data": f"{data['training_rows']:,} training and {data['validation_rows']:,} validation rows "
        f"of shape {tuple(schema.shape)}",
        "Modelled": _some(schema.columns or []),
        "Carried": _some([f"{name} ({reason})" for name, reason in schema.carried.items()]),
        "Training": f"{len(run.epochs)} epochs in {seconds:.1f} s of {run.recipe.step} steps; kept epoch "
        f"{run.best_epoch}, loss {kept['loss']:.5g}" + (f", df {kept['df']:.3g}" if "df" in kept else ""),
        "Held out"
        if metrics["split"] != "training"
        else "Fit": f"ELBO {metrics['elbo']:.5g}, RMSE {metrics['rmse']:.4g}"
        + (f", SSIM {metrics['ssim']:.3f} (a blank page: {metrics['ssim_blank']:.3f})" if "ssim" in metrics else "")
        + f" on {metrics['rows']:,} {metrics['split']} rows",
        "Saved": f"{run.path} (see report.png)" if run.path else "",
    }
    return "\n".join(f"{title + ':':10}{text}" for title, text in lines.items() if text)


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more (see config.json)" if rest > 0 else "")
