"""A few lines that tell what a run did."""

from .data.listing import listed
from .run import Run


def summarise(run: Run) -> str:
    config, schema, metrics, data = run.config, run.schema, run.metrics, run.recipe.data
    kept = run.kept_epoch
    df = f", df {kept['df']:.3g}" if "df" in kept else ""
    ssim = f", SSIM {metrics['ssim']:.3f} (a blank page: {metrics['ssim_blank']:.3f})" if "ssim" in metrics else ""
    judged = "Fit" if metrics["split"] == "training" else "Held out"
    lines = {
        "Model": f"{config.prior} prior, {config.latent_dim} latents, {config.network} network, "
        f"{config.likelihood} likelihood",
        "Data": f"{data['training_rows']:,} training and {data['validation_rows']:,} validation rows "
        f"of shape {tuple(schema.shape)}",
        "Modelled": listed(schema.columns or []),
        "Carried": listed(schema.carried),
        "Training": f"{len(run.epochs)} epochs in {run.seconds:.1f} s of {run.recipe.step} steps; kept epoch "
        f"{run.best_epoch}, loss {kept['loss']:.5g}{df}",
        judged: f"ELBO {metrics['elbo']:.5g}, RMSE {metrics['rmse']:.4g}{ssim} "
        f"on {metrics['rows']:,} {metrics['split']} rows",
        "Saved": f"{run.path} (see report.png)" if run.path else "",
    }
    return "\n".join(f"{title + ':':10}{text}" for title, text in lines.items() if text)
