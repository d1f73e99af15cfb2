"""`mocax check`. A second CPU device stands in for the accelerator."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from step_cases import ALL_CASES
from support import assert_same_leaves
from typer.testing import CliRunner

from mocax.cli import app, check, check_cases, workloads

ON_SECOND_DEVICE = """
import sys
import compiling
import jax
from mocax.cli import app, check_cases

compiling.set_quick(True)
{}
app(["check", "--device", "1", "--no-timing", *sys.argv[1:]])
"""
FAULTS = """
def off():
    return jax.numpy.ones(2) + 0.001 * jax.config.jax_default_device.id

def elsewhere():
    return jax.device_put(1.0, jax.devices()[0])

calls = {"x off": off, "x raises": lambda: 1 / 0, "x elsewhere": elsewhere, "x fine": lambda: 1.0}
check_cases.feeding_calls = lambda *_: calls
"""


def on_second_device(*arguments, setup=""):
    command = [sys.executable, "-c", ON_SECOND_DEVICE.format(setup), *arguments]
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    folder = Path(__file__).parent
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)


def test_every_step_is_checked():
    assert {case.fn for case in ALL_CASES} == {*check_cases.STEP_ARGUMENTS}


@pytest.mark.exhaustive
def test_every_row_runs_and_agrees():
    result = on_second_device()
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^(8\d) of \1 agree with the CPU$", result.stdout, re.MULTILINE)


def test_a_wrong_result_an_error_and_the_wrong_device_each_fail_their_own_row():
    result = on_second_device("--only", "X ", setup=FAULTS)
    assert result.returncode == 1
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[-5:]] == [
        "x off 1.0e-03 DIFFERS",
        "x raises nan FAILED: ZeroDivisionError: division by zero",
        "x elsewhere nan FAILED: RuntimeError: it did not run on cpu:1",
        "x fine 0.0e+00 ok",
        "1 of 4 agree with the CPU",
    ]


@pytest.mark.parametrize(
    ("result", "expected", "difference"),
    [
        ([200.0, 1.0], [200.0, 2.0], 0.005),
        ([0.001], [0.0], 0.001),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], 0),
        ([np.nan], [1.0], math.inf),
        ([1.0], [np.nan], math.inf),
        ([1.0, 1.0], [1.0], math.inf),
        ([100_000], [100_001], math.inf),
        ([True], [False], math.inf),
    ],
)
def test_a_difference_is_relative_to_the_largest_value(result, expected, difference):
    trees = ([np.zeros(2), np.array(x)] for x in (result, expected))
    assert check.largest_difference(*trees) == pytest.approx(difference)


def test_a_workload_is_timed_beside_a_copy_at_each_size():
    arguments = ["check", "--no-compare", "--only", "reference", "--clips", "2", "--clips", "3"]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0
    assert re.findall(r"^reference +(\d+)(?: +[\d.]+){3}$", result.output, re.MULTILINE) == [*"23"]


def test_the_share_of_a_training_step_is_reported_under_x64_too(x64):
    result = CliRunner().invoke(app, ["check", "--only", "training", "--clips", "2"])
    assert result.exit_code == 0
    assert re.search(
        r"A training step on 2 clips takes .* ms without\nAugmenting is", result.output
    )


@pytest.mark.parametrize(
    ("plain", "share"),
    [([7, 8, 9], "20% of it (10% to 30% in"), ([9, 11, 12], "too small a part of it to measure")],
)
def test_a_share_that_is_lost_in_the_noise_gets_no_number(plain, share, capsys):
    check._say_share(2, np.array(plain), np.full(3, 10))
    assert f"Augmenting is {share}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "nothing"], "is in the name of no row"),
        (["--no-compare", "--no-timing"], "nothing was compared or timed"),
        (["--device", "99"], "counts from 0"),
    ],
)
def test_a_choice_that_runs_nothing_is_an_error(arguments, message):
    result = CliRunner().invoke(app, ["check", *arguments])
    assert result.exit_code == 1
    assert message in result.output


def test_platforms_without_a_cpu_get_one_line():
    command = [sys.executable, "-c", "from mocax.cli import app; app(['check'])"]
    settings = os.environ | {"JAX_PLATFORMS": "cuda"}
    result = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: JAX could not start its devices")


def test_the_training_step_is_that_of_flax_and_optax():
    linen, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")

    class Classifier(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.Dense(256, name="0")(x)
            for name in "123":
                x = x + linen.relu(linen.Conv(256, (5,), name=name)(x))
            return linen.Dense(60, name="4")(x.mean(axis=1))

    def named(layers):
        return {str(i): {"kernel": x, "bias": y} for i, (x, y) in enumerate(layers)}

    def loss(weights):
        logits = Classifier().apply({"params": weights}, features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    features = np.random.default_rng(0).standard_normal((3, 8, 7), np.float32)
    learner, labels = workloads.new_learner(7), np.int32([4, 59, 0])
    weights, optimiser = named(learner.layers), optax.sgd(0.01, momentum=0.9)
    state = optimiser.init(weights)
    with jax.default_matmul_precision("highest"):
        for _ in range(2):
            learner = jax.jit(workloads.trained)(learner, features, labels)
            updates, state = jax.jit(optimiser.update)(jax.jit(jax.grad(loss))(weights), state)
            weights = jax.jit(optax.apply_updates)(weights, updates)
    assert_same_leaves(named(learner.layers), weights, 1e-6)
