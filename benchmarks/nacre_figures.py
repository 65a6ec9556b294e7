"""The figures of `nacre_paper`."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

import guidejax as gj
from guidejax import nacre
from guidejax.report.style import BLUE, GREEN, GREY, INK, ORANGE

COLOURS = [BLUE, "#6db1f2", ORANGE, "#8e5bb5", "#c1272d", GREEN, "#8a6d1a"]
NAMES = list(nacre.space().names)


def draw(folder, study, unseen, beyond, analyses):
    colours = dict(zip(unseen.method.unique(), COLOURS, strict=False))
    figures = {
        "unseen": unseen_figure(unseen, colours),
        "beyond": beyond_figure(study, analyses),
        "map": map_figure(study, beyond, colours),
        "mechanics": mechanics_figure(analyses),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / f"nacre-{name}.png", dpi=100)


def unseen_figure(table, colours):
    """Figs. 3f and 3e."""
    figure = Figure((10, 3.6), layout="constrained")
    rates, claims = figure.subplots(1, 2, width_ratios=[1.6, 1])
    claims.plot([0, 1], [0, 1], color=GREY)
    for row, (method, colour) in enumerate(colours.items()):
        own = table[table.method == method]
        rate = own[~own.draw].groupby("target").feasible.mean()
        heights = row + np.random.default_rng(0).uniform(-0.3, 0.3, len(rate))
        rates.scatter(100 * rate, heights, 12, colour, alpha=0.7, lw=0)
        if own.draw.any():
            bins = gj.metrics.calibration(own.claim[own.draw], own.feasible[own.draw]).bins
            claims.plot(bins.claimed, bins.actual, "o-", color=colour, label=method)
    rates.set_yticks(range(len(colours)), list(colours))
    rates.set(xlabel="feasible designs for each target (%)", ylim=(len(colours) - 0.5, -0.5))
    claims.set(xlabel="claimed probability of posterior draws", ylabel="share feasible")
    claims.legend(frameon=False)
    return figure


def beyond_figure(study, analyses):
    """Figs. 4, 5a and 6a."""
    figure = Figure((11, 3), layout="constrained")
    names = [name for name in study.named if name in analyses]
    for axes, name in zip(figure.subplots(1, 4), names, strict=False):
        analysis = analyses[name]
        band, runs = study.named[name].on(nacre.STRAIN), study.runs.responses
        shown = (3.2 if band.binding[-1] else 0.8) >= nacre.STRAIN
        strain = nacre.STRAIN[shown]
        axes.plot(strain, analysis.curves[:, shown].T, color=GREEN, lw=0.5, alpha=0.25)
        axes.plot(strain, runs[band.miss(runs).sum(1).argmin(), shown], "--", color=INK, lw=1.2)
        edges = (np.where(band.binding, edge, np.nan)[shown] for edge in band)
        axes.fill_between(strain, *edges, color="#f2c94c", alpha=0.5, lw=0)
        axes.set(title=name, xlabel="strain (%)")
    figure.axes[0].set_ylabel("stress (MPa)")
    return figure


def map_figure(study, table, colours):
    """Fig. 5b."""
    figure = Figure((10, 4.4), layout="constrained")
    runs = study.runs.designs
    for axes, name in zip(figure.subplots(1, 2), ("brittle", "plateau"), strict=True):
        own = table[table.target == name]
        points = (pd.concat([runs[:500], own[NAMES]]) - runs.mean()) / runs.std()
        known, placed = np.split(TSNE(random_state=0).fit_transform(points), [500])
        axes.scatter(*known.T, 5, GREY, lw=0, label="training runs")
        for method, colour in colours.items():
            mine = (own.method == method).to_numpy()
            axes.scatter(*placed[mine & own.feasible].T, 12, colour, lw=0, label=method)
            axes.scatter(*placed[mine & ~own.feasible].T, 8, colour, marker="x", lw=0.5)
        axes.set(title=f"{name}: dots are feasible, crosses are not", xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def mechanics_figure(analyses):
    """Figs. 5f, 5g, 6f and 6g, with the interface energies."""
    figure = Figure((10, 3), layout="constrained")
    ratio, damage, energy = figure.subplots(1, 3)
    for name, colour in {"brittle": ORANGE, "plateau": BLUE}.items():
        if (analysis := analyses.get(name)) is not None:
            low, middle, high = np.quantile(analysis.mode_ratio[:, 1:75], [0.25, 0.5, 0.75], axis=0)
            ratio.plot(nacre.STRAIN[1:75], middle, color=colour, label=name)
            ratio.fill_between(nacre.STRAIN[1:75], low, high, color=colour, alpha=0.2, lw=0)
            damage.hist(analysis.damage.ravel(), 20, density=True, color=colour, alpha=0.6)
            energy.scatter(analysis.normal_energy, analysis.shear_energy, 8, colour, lw=0)
    ratio.set(xlabel="strain (%)", ylabel="mode ratio φ")
    ratio.legend(frameon=False)
    damage.set(xlabel="interface damage D", ylabel="density")
    energy.set(xlabel="Gn (J/m²)", ylabel="Gs (J/m²)")
    return figure
