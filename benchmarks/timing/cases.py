"""What is timed. The names in each case are those of `inputs.py`."""

ONCE = 40  # A case that takes more seconds than this is not repeated warm.

FUNCTIONS = [
    'gj.read_dataset("runs_200.csv")',
    'gj.read_dataset("runs_5000.csv")',
    'gj.read_target("target.csv", "10%")',
    'gj.read_target("target_200k.csv", "10%")',
    'gj.read_targets("targets_8.csv", "10%")',
    'gj.read_targets("runs_5000.csv", "10%")',
    "gj.fit(runs_200)",
    "gj.fit(runs_200, gj.GP())",
    "gj.fit(runs_5000)",
    "gj.fit(runs_long)",
    'gj.load("large.gjx")',
    'large.save("copy.gjx")',
    "large.predict(runs_5000.designs)",
    "gj.probability(small, target, runs_200.designs)",
    "gj.probability(small, target, designs_20k)",
    "gj.posterior(large, large_target)",
    "gj.box_log_probability(-2, 2, 0, covariance_30)",
    "gj.box_log_probability(-2, 2, 0, covariance_1000)",
    "gj.design(small, target)",
    "gj.design(small, targets_8)",
    "gj.design(small, far_target)",
    "gj.design(small, target, sampler=gj.NUTS())",
    "gj.design(large, large_target)",
    "gj.propose(runs_200, target, 12, surrogate=gj.GP())",
    "gj.refine(runs_200, target, spectra, budget=24, batch=12, surrogate=gj.GP())",
    "metrics.feasibility_rate(large_target, runs_5000.responses)",
    "metrics.vendi_score(runs_5000.designs[:2000], runs_5000.designs)",
    "metrics.knn_novelty(designs_20k, runs_200.designs)",
    "metrics.calibration(designs_20k[:, 0], designs_20k[:, 1] < 0.5)",
    "metrics.distance_outside(designs_20k, small)",
    "nacre.simulate(laws_200[:1])",
    "nacre.analyse(laws_200)",
    "nacre.dataset(32)",
    "nacre.unseen_targets(3)",
    "nacre.model()",
    "nacre.space(), nacre.paper_targets()",
    "nacre.properties(stresses), nacre.target(stresses[0])",
    "thermal.conductivity(images_1024[:16])",
    "thermal.conductivity(images_1024)",
    "thermal.measure(image_1000px)",
    "thermal.flux(images_1024[0])",
    "thermal.morphology(images_1024)",
    "thermal.tiles(image_1000px)",
    'thermal.read_image("image_1000px.png")',
    'thermal.read_images("images_64")',
    'thermal.read_folder("images_64")',
    'thermal.measure_files("images_64")',
    "thermal.load(4)",
    "thermal.dataset(256)",
    "thermal.generate(0.55, 0.7)",
    "thermal.train(images_1024[:64], steps=50)",
]

_LOOP = "runs_200.csv target.csv --tolerance 10% --surrogate gp"
COMMANDS = [
    "--help",
    "demo -o out",
    "fit runs_200.csv --surrogate gp -o out.gjx",
    "predict large.gjx runs_5000.csv -o out.csv",
    "design small.gjx target.csv --tolerance 10% -o out",
    "design small.gjx targets_8.csv --rows --tolerance 10% -o out",
    f"propose {_LOOP} -o out.csv",
    f"refine {_LOOP} --command SOLVER --budget 12 --batch 12 -o out",
    "nacre dataset -n 100 -o out.csv",
    "nacre simulate laws_200.csv -o out.csv",
    "thermal measure images_64",
    "thermal generate --kx 0.55 --ky 0.7 -o out",
    "thermal dataset -n 256 -o out",
    "thermal train images_64 --steps 50 -o out.gjx",
]

# Minutes each, so they run only when a pattern picks them.
LONG_COMMANDS = ["nacre rebuild -o out"]

# The main job on the user's own table of runs. Its first eight runs are left out, as targets.
OWN_COMMANDS = [
    "fit own_runs.csv -o fitted.gjx",
    "design fitted.gjx own_target.csv --tolerance 10% -o out",
]
OWN_FUNCTIONS = ["gj.design(fitted, own_targets)"]
