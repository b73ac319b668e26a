"""Trackers and tuners in a profiled cell: the real libraries, offline and on local stores."""

import pytest
from kernels import NO_TELEMETRY, SETUP, Kernel, require

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tools_kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    homes = {f"WANDB_{name}_DIR": str(folder) for name in ("CONFIG", "CACHE", "DATA")}
    kernel = Kernel(folder, **NO_TELEMETRY, **homes)
    kernel.run(f"%load_ext rnn_profiler_magic\n{SETUP}\nmodel = sequential(layers.Flatten())")
    yield kernel
    kernel.close()


@pytest.fixture
def using(tools_kernel):
    def kernel_with(*packages):
        require(*packages)
        tools_kernel.run(f"import {', '.join(packages)}")
        return tools_kernel

    return kernel_with


def profiled(kernel, cell):
    reply = kernel.run(f"%%rnnprofile --trace-steps 0\n{cell}")
    assert kernel.eval("last_run().notes, last_run().is_guarded") == ([], True), reply.stderr
    return reply


def test_tuners_and_wrappers(using):
    kernel = using("keras_tuner", "optuna", "scikeras.wrappers", "livelossplot", "polars")
    kernel.run("""
        study = optuna.create_study(storage="sqlite:///study.db")
        table = polars.DataFrame({"a": [1, 2]})
        build = lambda hp=None: sequential(layers.Flatten())
        tuner = keras_tuner.RandomSearch(build, "loss", max_trials=1)
        plot = livelossplot.PlotLossesKeras()
        from sklearn.base import BaseEstimator
        wrapped = scikeras.wrappers.KerasRegressor(lambda: sequential(layers.Flatten()), verbose=0)
    """)
    reply = profiled(
        kernel,
        "study.optimize(lambda trial: model.fit(x, y, callbacks=[plot], verbose=0).history['loss'][0], 1)\n"
        "tuner.search(x, y, verbose=0); wrapped.fit(x, y); table = table.with_columns(b=1)",
    )
    assert any("image/png" in each["data"] for each in reply.of("display_data"))
    found = "len(study.trials), len(tuner.get_best_models()), wrapped.predict(x).shape, table.shape"
    assert kernel.eval(found) == (1, 1, (48, 1), (2, 2))


def test_wandb(using):
    kernel = using("wandb", "wandb.integration.keras")
    profiled(kernel, "run = wandb.init(config={'rate': 1}); wandb.log({'inside': 1})")
    kernel.run("wandb.log({'after': 2})")
    assert kernel.eval("run is wandb.run, run.config.rate, run.summary['inside']") == (True, 1, 1)
    kernel.run("wandb.finish(); run = wandb.init(); config = wandb.config; wandb.log({'first': 0})")
    profiled(
        kernel,
        "config.units = 3\nlogger = wandb.integration.keras.WandbMetricsLogger()\n"
        "model.fit(x, y, epochs=2, verbose=0, callbacks=[logger])",
    )
    found = "run.summary['epoch/epoch'], run.summary['_step'], wandb.config.units"
    assert kernel.eval(found) == (1, 2, 3)
    profiled(kernel, "wandb.finish()")
    assert kernel.eval("wandb.run") is None
    profiled(kernel, "with wandb.init() as brief: brief.log({'loss': 1})")
    assert kernel.eval("wandb.run, len(os.listdir('wandb')) > 3") == (None, True)
    kernel.run("wandb.teardown()")


def test_mlflow(using):
    kernel = using("mlflow")
    fit = "model.fit(x, y, epochs=2, verbose=0)"
    runs = "[(x.info.status, sorted(x.data.metrics)) for x in mlflow.search_runs(output_format='list')]"
    kernel.run("""
        mlflow.set_tracking_uri("sqlite:///runs.db"); mlflow.set_experiment("mine")
        mlflow.tensorflow.autolog(log_models=False, log_datasets=False, checkpoint=False)
    """)
    profiled(kernel, f"{fit}\nmlflow.start_run()")
    assert kernel.eval(runs) == [("RUNNING", []), ("FINISHED", ["loss"])]
    kernel.run("mlflow.log_metric('between', 1); begun = mlflow.active_run()")
    profiled(kernel, f"{fit}\nmlflow.end_run('KILLED'); mlflow.tensorflow.autolog(disable=True)")
    kernel.run(fit)
    assert kernel.eval(runs) == [("KILLED", ["between", "loss"]), ("FINISHED", ["loss"])]
    assert kernel.eval(
        "mlflow.active_run(), mlflow.last_active_run().info.run_id == begun.info.run_id"
    ) == (None, True)
