"""The stacked trainer and the two networks, against plain torch and scikit-learn."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from plain_networks import PlainFNN, PlainRNN, on_the_grid
from sklearn.preprocessing import QuantileTransformer

from cohortcast.evaluation.design import Setup
from cohortcast.evaluation.reading import read_design
from cohortcast.models.delta import L2CDelta
from cohortcast.models.fnn import L2CFNN, Perceptron
from cohortcast.models.parts import scaling
from cohortcast.models.parts.rnn_training import Recurrent
from cohortcast.models.privacy.pooling import Pooled
from cohortcast.models.rnn import MinimalRNN
from cohortcast.models.training.batches import Rows, as_table
from cohortcast.models.training.hardware import BFLOAT16_CHECKS
from cohortcast.models.training.search import Plan
from cohortcast.models.training.stack import Stack
from cohortcast.models.training.trainer import Trainer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
FNN = {
    "widths": [24, 16],
    "dropout": 0.0,
    "slope": 0.05,
    "rate": 0.05,
    "decay": 1e-3,
    "momentum": 0.9,
    "gamma": 0.5,
    "batch": 256,
}
RNN = {
    "width": 12,
    "layers": 2,
    "input_dropout": 0.2,
    "recurrent_dropout": 0.3,
    "rate": 1e-3,
    "decay": 1e-4,
    "batch": 32,
}


@pytest.fixture(scope="module")
def cv(simulated_db):
    return read_design(simulated_db, Setup(["adni"], [], 4), hazards=True).cv


def data_for(kind, fold):
    return as_table(kind().prepare(fold.train)[0])


def copy_into(layer, weights, name):
    layer.weight.data = weights[name].T.clone()
    if layer.bias is not None:
        layer.bias.data = weights[f"{name}_bias"][0].clone()


def test_the_fnn_has_the_papers_101_inputs(cv):
    assert data_for(L2CFNN, cv.fold(0))["x"].shape[1] == 101


@pytest.mark.parametrize(
    ("name", "optimiser"), [("sgd", torch.optim.SGD), ("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_training_matches_a_plain_torch_loop(cv, name, optimiser):
    data, kind = data_for(L2CFNN, cv.fold(0)), type("Member", (Perceptron,), {"optimiser": name})
    params = FNN | {"rate": 0.05 if name == "sgd" else 1e-3}
    member, twin, plain = kind(data, params, 1), kind(data, params, 1), PlainFNN(101, FNN["widths"], 0.05, 0)
    for layer, key in zip(plain.linears, ["layer0", "layer1", "head"], strict=True):
        copy_into(layer, member.weights, key)
    steps = optimiser(
        plain.parameters(), params["rate"], weight_decay=1e-3, **({"momentum": 0.9} if name == "sgd" else {})
    )
    schedule, stack = torch.optim.lr_scheduler.ExponentialLR(steps, 0.5), Stack([member])
    for _ in range(2):
        twin.random.bit_generator.state = member.random.bit_generator.state
        for rows in torch.from_numpy(twin.order()).split(256):
            steps.zero_grad()
            plain.loss(data["x"][rows], data["y"][rows]).backward()
            steps.step()
        schedule.step()
        stack.train_epoch()
    torch.testing.assert_close(member.weights["layer0"], plain.linears[0].weight.data.T, atol=2e-5, rtol=1e-4)


def test_the_rnns_loss_and_gradients_match_plain_autograd(cv):
    data = data_for(MinimalRNN, cv.fold(0))
    member, plain = Recurrent(data, RNN, 1), PlainRNN(11, 12, 2)
    rows = member.order()[:32]
    batch = {name: values[rows] for name, values in data.items()}
    layers = {"head": plain.head} | {
        f"{name}{k}": own[k]
        for k in range(2)
        for name, own in [("input", plain.inputs), ("gate", plain.gates), ("memory", plain.memories)]
    }
    for name, layer in layers.items():
        copy_into(layer, member.weights, name)
    stack, masks = Stack([member]), [(torch.rand(32, width) > 0.3) / 0.7 for width in (11, 12, 12)]
    stack.mask = lambda place, rows, width: masks[place][None]
    ours = Recurrent.loss(stack, *Rows([data]).batches([data], [rows], 32, Recurrent.indices))
    assert (masks[0][:, :3] == 1).all(), "the diagnosis is never dropped"
    theirs = plain.loss(*on_the_grid(batch), batch["start"], masks)
    (ours.sum() + theirs).backward()
    torch.testing.assert_close(ours[0], theirs, rtol=1e-4, atol=1e-4)
    for name, layer in layers.items():
        torch.testing.assert_close(stack.weights[name].grad[0], layer.weight.grad.T, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "variants"),
    [
        (
            L2CFNN,
            [FNN | {"dropout": 0.3}, FNN | {"widths": [8, 32], "slope": 0.1, "momentum": 0.5}, FNN | {"dropout": 0.1}],
        ),
        (MinimalRNN, [RNN, RNN | {"width": 20, "input_dropout": 0.0}, RNN | {"recurrent_dropout": 0.0, "rate": 1e-4}]),
    ],
)
def test_a_stacked_member_matches_the_same_model_trained_alone(cv, model, variants, device):
    tables = [data_for(model, cv.fold(number)) for number in range(3)]
    tables[1] = {name: values[: len(values) // 2] for name, values in tables[1].items()}
    together, alone = ([model.network(tables[k], params, k) for k, params in enumerate(variants)] for _ in range(2))
    # Regrouping between epochs, as when a trial is pruned, must lose nothing either.
    for group in (together, together[::-1]):
        Stack(group, Rows(tables, device)).train_epoch()
    for stacked, single in zip(together, alone, strict=True):
        start, stack = single.weights["head"].clone(), Stack([single], Rows(tables, device))
        stack.train_epoch()
        stack.train_epoch()
        assert not torch.equal(start, single.weights["head"].cpu())
        torch.testing.assert_close(stacked.weights, single.weights, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("model", "params"), [(L2CFNN, FNN), (MinimalRNN, RNN)])
def test_a_newcomer_takes_a_finished_members_seat_and_learns_as_if_alone(cv, model, params):
    forecaster = model()
    tables = [as_table(forecaster.prepare(cv.fold(number).train)[0]) for number in (1, 0)]
    held = {id(own): as_table(forecaster.encode(cv.fold(k).validation)[0]) for k, own in enumerate(tables)}
    narrow = params | {"widths": [8, 8], "width": 8, "dropout": 0.4, "input_dropout": 0.4, "slope": 0.1}
    (stays, leaves, joins), (stays_alone, _, joins_alone) = (
        [model.network(tables[min(k, 1)], own, k) for k, own in enumerate([params, params, narrow])] for _ in range(2)
    )
    trainer, rows = Trainer(Rows(tables)), Rows(list(held.values()))
    trainer.pads = True
    trainer.train_epoch([stays, leaves])
    stacks = trainer.stacks
    for networks in ([stays], [stays, joins]):
        trainer.train_epoch(networks)
    assert trainer.stacks == stacks and stacks[0].members == [stays, joins]
    outputs = trainer.outputs(rows, lambda network: held[id(network.data)])
    for seated, single, epochs in [(stays, stays_alone, 3), (joins, joins_alone, 1)]:
        stack = Stack([single])
        for _ in range(epochs):
            stack.train_epoch()
        torch.testing.assert_close(seated.weights, single.weights, atol=1e-4, rtol=1e-3)
        table = held[id(single.data)]
        (alone,) = stack.outputs(Rows([table]), [table])
        np.testing.assert_allclose(outputs[seated][:, : alone.shape[1]], alone, atol=1e-3)


class Uploads(torch.overrides.TorchFunctionMode):
    """Counts the calls that put the host's numbers on the device."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        found = function(*arguments, **(keywords or {}))
        from_host = any(isinstance(own, torch.Tensor) and own.is_cpu for own in arguments)
        self.count += getattr(found, "is_meta", False) and (from_host or "tensor" in function.__name__)
        return found


@pytest.mark.parametrize(
    ("model", "method", "params"),
    [
        (L2CFNN, "fit", {"batch": 512}),
        (MinimalRNN, "fit", RNN | {"layers": 1}),
        (L2CDelta, "fit", {"steps": 9}),
        (L2CDelta, "fit_hazards", {"steps": 9}),
    ],
)
def test_no_step_reads_back_or_uploads(cv, monkeypatch, model, method, params):
    """The meta device holds no numbers, so reading one back raises an error, as does mixing it with the CPU."""
    train_epoch, uploads = Trainer.train_epoch, Uploads()

    def two_epochs(trainer, networks):
        train_epoch(trainer, networks)
        with uploads:
            train_epoch(trainer, networks)
        assert networks[0].updates >= 4
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "train_epoch", two_epochs)
    few = cv.fold(0).train_people[:36]
    data = (cv.histories.of(few), cv.fold(0).validation) if method == "fit" else cv.risks.fold(0)[:2]
    with pytest.raises(KeyboardInterrupt):
        getattr(model(params, Plan(device="meta")), method)(*data)
    # The epoch's rows, its dropout masks and its optimiser's numbers.
    assert uploads.count == 3


def test_dropout_keeps_the_mean(cv):
    stack = Stack([Perceptron(data_for(L2CFNN, cv.fold(0)), FNN | {"dropout": 0.3}, 0)])
    stack.train_epoch()
    mask = stack.mask(0, 256, 128)
    assert (mask.mean().item(), (mask == 0).float().mean().item()) == pytest.approx((1, 0.3), abs=0.02)


def test_bfloat16_training_reaches_the_same_accuracy(cv):
    fold, errors = cv.fold(0), []
    for precision in ("float32", "bfloat16"):
        model = L2CFNN({"epochs": 4}, Plan("paper", precision=precision))
        model.fit(fold.train, fold.validation)
        errors.append((model.forecast(fold.train)["mmse"] - fold.train.pairs["target_mmse"]).abs().mean())
    assert errors[0] != errors[1] and errors[1] == pytest.approx(errors[0], rel=0.1)


def test_torch_still_has_the_private_checks_for_bfloat16():
    """Without them, training would fall back to float32 and say nothing."""
    assert all(getattr(torch.cpu, check)() in (True, False) for check in BFLOAT16_CHECKS)


def test_skipping_idle_epochs_changes_no_forecast(cv):
    class Diligent(L2CFNN):
        def idle(self, network):
            return False

    fold, params = cv.fold(0), FNN | {"gamma": 0.1, "epochs": 25}
    models = [kind(params, Plan("paper")) for kind in (L2CFNN, Diligent)]
    for model in models:
        model.fit(fold.train, fold.validation)
    np.testing.assert_allclose(*(model.forecast(fold.validation) for model in models), atol=1e-7)


def test_the_quantile_transform_is_scikit_learns():
    random = np.random.default_rng(0)
    train, new = random.gamma(2, 3, 900).round(), np.arange(-2, 40, 0.25)
    theirs = QuantileTransformer(n_quantiles=900, output_distribution="normal").fit(train[:, None])
    # scikit-learn's own knots carry rounding noise that splits ties, so the comparison uses exact ones.
    theirs.quantiles_ = np.sort(train)[:, None]
    np.testing.assert_allclose(scaling.to_normal(new, np.sort(train)), theirs.transform(new[:, None])[:, 0], atol=1e-6)


def test_rank_targets_break_ties_and_their_table_is_small_and_clamped():
    values = np.append(np.random.default_rng(0).integers(10, 31, 5000).astype(float), np.nan)
    z, table = (
        scaling.rank_targets(values, np.random.default_rng(0)),
        scaling.rank_table(Pooled(values, np.arange(5001))),
    )
    assert len(np.unique(z[:-1])) == 5000 and np.isnan(z[-1]) and table.shape[1] < 50
    assert np.mean(scaling.from_ranks(z[:-1], table) == values[:-1]) > 0.97
    assert scaling.from_ranks(np.array([-9.0, 9.0]), table).tolist() == [10, 30]


def test_the_trainers_import_with_torch_numpy_and_pandas_alone():
    script = (
        "import sys, cohortcast.models.fnn, cohortcast.models.rnn\n"
        "print(*{'duckdb', 'optuna', 'scipy', 'sklearn', 'xgboost', 'prefect', 'sqlalchemy', 'pandera'} "
        "& set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
