"""Which number is read from what a program prints."""

# ruff: noqa: E501 (a printed line stays on one line)

import json
import re
from pathlib import Path

import pytest
import yaml

from hpsearch.base.objective import Objective
from hpsearch.trials.command.output import Screen
from hpsearch.trials.command.reports.reader import Reader
from hpsearch.trials.command.reports.settings import ReportSettings
from hpsearch.trials.command.reports.source import Written


def read(folder, name, text, pattern=None, also=()):
    """As one attempt, with the output coming in small pieces."""
    folder.mkdir(exist_ok=True)
    reader = Reader([Objective.of(name, "minimize"), *also], ReportSettings(pattern=pattern), folder)
    reader.begin_attempt()
    screen, content = Screen(), text.encode()
    for at in range(0, len(content), 61):
        reader.read(Written(screen.add(content[at : at + 61])))
    reader.read(Written(screen.add_rest(), is_last=True))
    return reader


def curve(reader):
    assert not (ambiguity := reader.source.ambiguity()), ambiguity.message()
    return {report.step: report.metrics[reader.objective] for report in reader.history.reports}


TRAIN_AND_VAL = "Epoch 0/1\ntrain Loss: 0.5 Acc: 0.99\nval Loss: 0.6 Acc: 0.80\n"
FOLDS = "fold 0 auc: 0.95\nfold 1 auc: 0.5\nfold 2 auc: 0.5\nmean auc: 0.65"
TQDM = (
    "\rEpoch 4:  50%|█   | 11/22 [00:00<00:00, 257.90it/s, acc=90, loss=0.2]"
    "\rEpoch 4: 100%|████| 22/22 [00:00<00:00, 257.90it/s, acc=100, loss=0.139]\n"
    "Epoch 4/6 | train loss 0.26 | val acc: 87.2%\n"
)
KERAS = "".join(
    f"Epoch {epoch}/3\n\r\x1b[1m 1/22\x1b[0m ━━━━━━ 9s 400ms/step - accuracy: 0.1 - loss: 0.01\b\b\b"
    f"\r22/22 ━━━━━━ 1s 5ms/step - accuracy: 0.7 - loss: 0.{9 - epoch} - val_accuracy: 0.6 - val_loss: {loss}\n"
    f"\nEpoch {epoch}: val_loss improved from 9.0 to {loss}, saving model to best.keras\n"
    for epoch, loss in [(1, 0.5), (2, 0.3), (3, 0.4)]
)
KERAS_QUIET = [
    "".join(
        f"Epoch {epoch}/3\n50/50 - 1s - {line.format(loss)}\n"
        for epoch, loss in [(1, 0.5), (2, 0.3), (3, 0.3)]
    )
    for line in (
        "loss: 0.1 - val_loss: {}",
        "loss: 0.1 - val_loss: {} - 1s/epoch - 20ms/step",
        "20ms/step - loss: 0.1 - val_loss: {}",
    )
]
EVALUATED = "10/10 - 0s - 2ms/step - loss: 0.01\n"
TIMM = (
    "Train: 0 [   0/10 (  0%)]  Loss: 6.90 (6.90)  Time: 1.2s,  100.1/s  LR: 1.000e-04\n"
    "Test: [   0/7]  Time: 1.1 (1.1)  Loss:  0.1000 (0.1000)  Acc@1: 99.000 ( 99.000)  Acc@5: 99.0 (99.0)\n"
    "Test: [   7/7]  Time: 0.1 (0.3)  Loss:  0.9000 (0.7000)  Acc@1: 60.000 ( 71.500)  Acc@5: 90.0 (93.0)\n"
)
FAIRSEQ = (
    "2026-01-02 10:00:01 | INFO | train_inner | epoch 001:    100 / 200 loss=9.1, ppl=550.3, wps=1200\n"
    "2026-01-02 10:00:02 | INFO | valid | epoch 001 | valid on 'valid' subset | loss 8.2 | ppl 294 | num_updates 200\n"
    "2026-01-02 10:00:03 | INFO | train | epoch 001 | loss 8.9 | ppl 477.7 | num_updates 200\n"
    "2026-01-02 10:01:02 | INFO | valid | epoch 002 | valid on 'valid' subset | loss 7.5 | ppl 181 | best_loss 7.5\n"
)
MNIST = (
    "Train Epoch: 1 [0/60000 (0%)]\tLoss: 2.30\nTrain Epoch: 1 [640/60000 (1%)]\tLoss: 0.01\n"
    "\nTest set: Average loss: 0.0480, Accuracy: 9840/10000 (98%)\n"
)
LIGHTGBM = (
    "[10]\ttraining's l2: 0.2\tvalid_1's l2: 0.4\n[20]\ttraining's l2: 0.1\tvalid_1's l2: 0.5\n"
    "Early stopping, best iteration is:\n[10]\ttraining's l2: 0.2\tvalid_1's l2: 0.4\n"
)
RANKS = "".join(
    f"[rank 1] epoch={n} val_loss=0.{n + 7}\n[rank 0] epoch={n} val_loss=0.{n + 1}\n"
    f"epoch={n} val_loss=0.{n + 4} (all ranks)\n"
    for n in range(2)
)
NESTED = {"epoch": 2, "train": {"loss": 0.1}, "val": {"loss": 0.3, "top": {"acc": 0.9}}}

CLEAR = [
    ("loss", "loss=3\nnoise\nval_loss=1\nloss: 2e-1, acc: .5", {1: 3, 2: 0.2}),
    ("loss", "Epoch: 5 | loss = -1.5.\nstep=10\nloss=4", {5: -1.5, 10: 4}),
    ("loss", """{"step": 2, "loss": 0.5, "note": "x"}\n{'loss': 0.25, 'epoch': 3.0}""", {2: 0.5, 3: 0.25}),
    ("loss", "loss=mse\nloss: None\nloss 2x faster\ntrain/loss=2\nloss: tensor([0.2, 0.3])\nloss 3 times", {}),
    ("val_loss", 'epoch=3 val_loss=0.4\nstep: 300, val_loss: 0.3\n{"step": 400, "val_loss": 0.2}', {3: 0.4, 300: 0.3, 400: 0.2}),
    ("val_loss", "Val Loss: 4\nVAL-LOSS=3\nval/loss: 2\nval.loss = 1", {1: 4, 2: 3, 3: 2, 4: 1}),
    ("loss", "epoch=1 loss=0.5 val loss=0.1\nepoch=2 val_loss=0.1 loss=0.4", {1: 0.5, 2: 0.4}),
    ("loss", "epoch 1 loss: 0.5\nval loss: 0.1\nepoch 2 loss: 0.4\ntest loss: 0.1", {1: 0.5, 2: 0.4}),
    ("loss", "aux loss: 0.1\nloss: 0.5\naux loss: 0.1\nloss: 0.4", {1: 0.5, 2: 0.4}),
    ("acc", "Validation acc: 0.5\nValidation acc: 0.7", {1: 0.5, 2: 0.7}),
    ("val Acc", TRAIN_AND_VAL, {0: 0.8}),
    ("train_acc", TRAIN_AND_VAL, {0: 0.99}),
    ("val acc", "Epoch 1 train loss: 0.5 acc: 0.9 val loss: 0.6 acc: 0.8", {1: 0.8}),
    ("val loss", "Train: loss 0.5, acc 0.9 | Val: loss 0.6, acc 0.8", {1: 0.6}),
    ("val loss", "phase=train epoch=1 loss=0.1\nphase=val epoch=1 loss=0.3", {1: 0.3}),
    ("val loss", '{"loss": 0.1, "split": "train"}\n{"loss": 0.3, "split": "val"}', {1: 0.3}),
    ("val loss", "loss=0.1 (train) loss=0.3 (val)\nloss (train): 0.1, loss (val): 0.2", {1: 0.3, 2: 0.2}),
    ("validation loss", "Training:\n  loss: 0.1\nValidation:\n  loss: 0.3\nTraining:\n  loss: 0.1", {1: 0.3}),
    ("validation loss", "Validation loss after epoch 3: 0.41", {3: 0.41}),
    ("test accuracy", "Accuracy of the network on the 10000 test images: 53 %", {1: 53}),
    ("top-1 acc", "Top 1 acc: 70.1\nTop 5 acc: 90.2", {1: 70.1}),
    ("i2t_r1", "i2t_r1=0.4\nt2i_r1=0.6", {1: 0.4}),
    ("val.loss", json.dumps(NESTED), {2: 0.3}),
    ("val/top/acc", json.dumps(NESTED, indent=2), {2: 0.9}),
    ("val loss", f"INFO:root:results {NESTED}", {2: 0.3}),
    ("mean auc", FOLDS, {1: 0.65}),
    ("rank 0 val_loss", RANKS, {0: 0.1, 1: 0.2}),
    ("val_loss", "[rank 0] epoch=1 val_loss=0.4\n[rank 0] epoch=2 val_loss=0.3", {1: 0.4, 2: 0.3}),
    ("val_loss", "epoch=1 val_loss=0.4\nepoch=1 val_loss=0.4\nepoch=2 val_loss=0.3", {1: 0.4, 2: 0.3}),
    ("val_loss", "epoch=1 step=6 val_loss=0.4\nepoch=2 step=6 val_loss=0.3", {6: 0.4, 7: 0.3}),
    ("val_loss", "{'val_loss': '0.6', 'epoch': '0.5'}\n{'val_loss': '0.5', 'epoch': '1'}", {1: 0.6, 2: 0.5}),
    ("val_loss", "{'val_loss': 0.6, 'epoch': 0.01}\n{'val_loss': 0.5, 'epoch': 0.01}", {1: 0.6, 2: 0.5}),
    ("acc", "best acc: -inf\nepoch=1 acc=0.8312\nNew best acc: 0.83\nepoch=2 acc=0.7 (best acc: 0.83)", {1: 0.8312, 2: 0.7}),
    ("val_loss", "epoch=1 val_loss=0.5\nepoch=2 new best val_loss=0.4\nepoch=3 val_loss=0.6 * saved", {1: 0.5, 2: 0.4, 3: 0.6}),
    ("acc", "epoch=1 acc=0.8\nepoch=2 acc=0.7\nacc=0.8", {1: 0.8, 2: 0.7, 3: 0.8}),
    ("loss", "Sat Jan 30 23:59:59 UTC 2027 loss=2\nSun Jan 31 00:00:01 UTC 2027 loss=1", {1: 2, 2: 1}),
    ("loss", "[2026-01-02 10:00:01,123][__main__][INFO] - Epoch 7/9 - loss: 1e-05 - val loss: 2.0", {7: 1e-5}),
    ("loss", "I0102 10:00:01.123 140 train.py:12] loss = 2.0\nI0103 10:00:02.123 140 train.py:19] loss = 1.0", {1: 2, 2: 1}),
    ("loss", "step=1 loss=2\nloss=1", {1: 2, 2: 1}),
    ("val_loss", "\repoch 0 val_loss=0.5\repoch 1 val_loss=0.3\repoch 2 val_loss=0.4", {1: 0.5, 2: 0.3, 3: 0.4}),
    ("val_loss", "\rEpoch 4 ━━ 1/75 val_loss: 0.33\rEpoch 4 ━━ 9/75 val_loss: 0.33[rank: 0] Received SIGTERM: 15", {1: 0.33}),
    ("all ranks val_loss", RANKS.replace("0.1\n", "0.1").replace("s)\n", "s)"), {0: 0.4, 1: 0.5}),
    ("val acc", "val acc: 87.2%|loss: 0.3|epoch 2", {2: 87.2}),
    ("val_loss", "\rEpoch 0 ━━ 0/75 val_loss: 0.1\rEpoch 0 ━━ 9/75 val_loss: 0.1\rEpoch 0 ━━ 75/75 val_loss: 0.4", {1: 0.4}),
    ("val acc", TQDM, {4: 87.2}),
    ("val_loss", " 50%|█ | 1/2 [00:01<00:01,  1.00it/s, val_loss=9]val_loss=0.5\n\r100%|██| 2/2 [00:02<00:00,  1.00it/s]val_loss=0.4", {1: 0.5, 2: 0.4}),
    ("val_loss", KERAS + "Final val_loss: 0.3", {1: 0.5, 2: 0.3, 3: 0.4}),
    ("val_accuracy", KERAS, {1: 0.6, 2: 0.6, 3: 0.6}),
    ("loss", KERAS, {1: 0.8, 2: 0.7, 3: 0.6}),
    ("test Acc@1", TIMM, {1: 71.5}),
    ("valid loss", FAIRSEQ, {1: 8.2, 2: 7.5}),
    ("valid ppl", FAIRSEQ, {1: 294, 2: 181}),
    ("test loss", MNIST, {1: 0.048}),
    ("val loss", "step 0: train loss 4.2, val loss 4.3\niter 0: loss 4.1, time 9ms\nstep 250: train loss 2.0, val loss 2.1", {0: 4.3, 250: 2.1}),
    ("valid ppl", "| end of epoch   1 | time:  3.1s | valid loss  5.55 | valid ppl   257.24", {1: 257.24}),
    ("validation_1-rmse", "[0]\tvalidation_0-rmse:0.5\tvalidation_1-rmse:0.6", {0: 0.6}),
    ("valid_1 l2", LIGHTGBM, {10: 0.4, 20: 0.5}),
    ("test", "0:\tlearn: 0.6\ttest: 0.7\tbest: 0.7 (0)\ttotal: 50ms\n\nbestTest = 0.7", {0: 0.7}),
    ("valid_loss", "epoch  train_loss  valid_loss  time\n-----  ---\n0      0.5         0.6         00:02", {0: 0.6}),
    ("val acc", "| Epoch | Train acc | Val acc |\n|--|--|--|\n| 1 | 90.0% | 80.5% |", {1: 80.5}),
    ("val_loss", "epoch,loss,val_loss\n1,0.5,0.6\n2,0.4,0.5", {1: 0.6, 2: 0.5}),
    ("test_acc", "┃ Test metric ┃ DataLoader 0 ┃\n│   test_acc   │   0.91   │", {1: 0.91}),
    ("score", "score: 800\nscore: 1,250\nscore 1,800.50\nscore=-1,234,567, n=3", {1: 800, 2: 1250, 3: 1800.5, 4: -1234567}),
    ("mae", "MAE: $900.00\nMAE: $1,800.00\nMAE: -€5\nMAE: $-6", {1: 900, 2: 1800, 3: -5, 4: -6}),
    ("loss", "loss=0,25\nloss=0,125\nloss: 12,5\nloss: 1.250,50\nloss=3,acc=1", {1: 0.25, 2: 0.125, 3: 12.5, 4: 1250.5, 5: 3}),
    ("accuracy", MNIST, {1: 0.984}),
    ("rmse", "| epoch | rmse |\n| 1 | 1,250.5 |\n| 2 | $990 |\n3 1,100", {1: 1250.5, 2: 990, 3: 1100}),
    ("rmse", "epoch,rmse,at\n1,250,2026-01-02 10:00\n2,125,2026-01-02 10:01", {1: 250, 2: 125}),
    ("latency_s", "epoch  latency\n1      850 ms\n2      1.2 s", {1: 0.85, 2: 1.2}),
    ("acc", "acc: 160/200\nacc:   90/100\nacc = 7.5 / 10\nacc: 9,900/10,000", {1: 0.8, 2: 0.9, 3: 0.75, 4: 0.99}),
    ("val_loss", "val_loss: inf -> 1.33\nval_loss: 1.33 --> 0.33\nval_loss 0.33→0.2\nval_loss: 0.1 -> 2 more tries", {1: 1.33, 2: 0.33, 3: 0.2, 4: 0.1}),
    ("latency_ms", "latency: 850 ms\nlatency: 1.2 s\nlatency=90µs\nlatency 7 ms", {1: 850, 2: 1200, 3: 0.09, 4: 7}),
    ("size MB", "size: 900 kB\nsize: 1.5GB", {1: 0.9, 2: 1500}),
    ("time", "time: 3.1s\ntime: 2 seconds", {1: 3.1, 2: 2}),
    ("loss", "loss: 0.5 min: 0.2\nloss 0.4 min 0.2 k 3\nloss=0.3 m=2 took=3ms v=1.2.3", {1: 0.5, 2: 0.4, 3: 0.3}),
    ("val loss", "train loss: 1.2k\nval loss: 0.5", {1: 0.5}),
    ("val_loss", "Epoch 1\n[50/50] val_loss: 0.5\nEpoch 2\n[50/50] val_loss: 0.4\nEpoch 3\n[50/50] val_loss: 0.4", {1: 0.5, 2: 0.4, 3: 0.4}),
    *[("val_loss", text + EVALUATED, {1: 0.5, 2: 0.3, 3: 0.3}) for text in KERAS_QUIET],
    *[("loss", text, {1: 0.1, 2: 0.1, 3: 0.1}) for text in KERAS_QUIET],
]  # fmt: skip


@pytest.mark.parametrize(("name", "text", "expected"), CLEAR, ids=range(len(CLEAR)))
def test_a_name_gives_its_own_numbers(tmp_path, name, text, expected):
    assert curve(read(tmp_path, name, text)) == expected
    assert curve(read(tmp_path / "crlf", name, text.replace("\n", "\r\n"))) == expected


@pytest.mark.parametrize(
    "number",
    [
        "np.float64(0.25)",
        "tensor(0.2500, device='cuda:0', grad_fn=<MeanBackward0>)",
        "tensor([0.2500])",
        "Array(0.25, dtype=float32)",
        "tf.Tensor(0.25, shape=(), dtype=float32)",
        "<tf.Tensor: shape=(), dtype=float32, numpy=0.25>",
        "[0.25]",
        "'2.5E-01'",
        "\x1b[32m0.25\x1b[0m",
        "0.25 ± 0.01",
    ],
)
def test_a_wrapped_number_is_read(tmp_path, number):
    text = f"val_loss: {number}\nval_loss {number}\n{{'val_loss': {number}, 'epoch': 5}}".replace(
        "ss '", "ss='"
    )
    assert curve(read(tmp_path, "val_loss", text)) == {1: 0.25, 2: 0.25, 5: 0.25}


AMBIGUOUS = [
    ("Acc", TRAIN_AND_VAL, [0.8]),
    ("auc", FOLDS, [0.65]),
    ("auc", FOLDS.replace("mean ", ""), [0.65]),
    ("auc", "auc: 0.95\nauc: 0.5\nmean auc: 0.725", [0.725]),
    ("auc", "Fold 1/2\nauc: 0.95\nFold 2/2\nauc: 0.5\nMean auc: 0.725", [0.725]),
    ("val_loss", RANKS, [0.4, 0.5]),
    ("val_loss", RANKS.replace(" (all ranks)", ""), [0.4, 0.5]),
    ("acc", TQDM, [87.2]),
    ("acc", TQDM.replace("val acc", "val_acc"), [87.2]),
    ("acc", "train acc: 0.9, val_acc: 0.8", [0.8]),
    ("acc", "epoch=1 acc=0.9\nValidation: acc=0.8", [0.8]),
    ("acc", "Train\nacc=0.9\nValidation\nacc=0.8", [0.8]),
    ("acc", "epoch=1 val acc=0.7\nepoch=2 val acc=0.8\ntest acc=0.95", [0.7, 0.8]),
    ("acc", "epoch=1 acc=0.7\nepoch=2 acc=0.8\nfinal acc=0.95", [0.7, 0.8]),
    ("loss", "epoch=1 batch=5 loss=0.1\nepoch=1 loss=0.4\nepoch=2 batch=5 loss=0.1\nepoch=2 loss=0.3", [0.4, 0.3]),
    ("loss", "epoch 1: loss=0.1 / loss=0.4", [0.4]),
    ("loss", "2026-01-02 10:00:01.1 | INFO | __main__:train:12 - loss=0.1\n2026-01-02 10:00:01.2 | INFO | __main__:validate:40 - loss=0.4", [0.4]),
    ("loss", json.dumps(NESTED), [0.3]),
    ("loss", FAIRSEQ, [8.2, 7.5]),
    ("loss", MNIST, [0.048]),
    ("f1", "macro f1: 0.5 micro f1: 0.6", [0.6]),
    ("auc", '{"fold": 0, "auc": 0.9}\n{"fold": 1, "auc": 0.5}\n{"mean_auc": 0.7}', [0.7]),
    ("auc", "[CV 1/2] END auc: 0.9\n[CV 2/2] END auc: 0.5\nmean auc: 0.7", [0.7]),
    ("val_loss", "[0] epoch=1 val_loss=0.3\n[1] epoch=1 val_loss=0.4", [0.3]),
    ("acc", "epoch=1 loss=1 acc=0.7\nacc=0.95", [0.7]),
    ("loss", KERAS + "\r1/7 ━━ 0s - accuracy: 0.1 - loss: 0.1\r7/7 ━━ 0s - accuracy: 0.9 - loss: 0.25\n", [0.25]),
    ("l2", LIGHTGBM, [0.4, 0.5]),
    ("acc", "epoch=1 acc=1,250\nfinal acc=9/10", [0.9]),
    ("acc", "epoch=1 acc=1,250\nfinal acc=9/10", [1250]),
    ("latency", "latency: 1.2 s\nlatency: 850 ms", [1200, 850]),
]  # fmt: skip


@pytest.mark.parametrize(("name", "text", "wanted"), AMBIGUOUS, ids=range(len(AMBIGUOUS)))
def test_an_ambiguous_name_is_refused_with_words_that_work(tmp_path, name, text, wanted):
    message = read(tmp_path, name, text).source.ambiguity().message()
    offered = []
    for at, line in enumerate(re.findall(r"^ {6}(.*)", message, re.MULTILINE)):
        keys = {"objective": {"name": name}, "reports": {"pattern": None}} | yaml.safe_load(line)
        reader = read(tmp_path / str(at), keys["objective"]["name"], text, keys["reports"]["pattern"])
        offered.append(list(curve(reader).values()))
    assert wanted in offered and all(offered), message


def test_a_keras_test_score_is_not_taken_for_an_epoch(tmp_path):
    assert "loss: 0.01" in read(tmp_path, "loss", KERAS_QUIET[2] + EVALUATED).source.ambiguity().message()


@pytest.mark.parametrize("pattern", [None, "loss: (?P<loss>.+)"])
@pytest.mark.parametrize(
    "value", ["1.2.3", "1,2,3", "0.5,0.6", "0.3/0.4", "3/0", "1_000", "1:02.5", "2x", "1.2k", "1 min 30 s"]
)
def test_a_value_that_cannot_be_read_is_refused(tmp_path, value, pattern):
    reader = read(tmp_path, "loss", f"loss: 0.5\nloss: {value}\nloss: 0.4", pattern)
    assert f"loss: {value}" in reader.source.ambiguity().message()


@pytest.mark.parametrize("pattern", [None, r'loss"?[:=] ?(?P<loss>[\w.]+)'])
@pytest.mark.parametrize("line", ['{{"epoch": {}, "loss": {}}}', "epoch={} loss={}"])
@pytest.mark.parametrize(
    ("values", "last"),
    [
        ("1 null null", "nan"),
        ("2 1 None", "nan"),
        ("null 1 null null", "nan"),
        ("null 2 null 1 null", "1.0"),
        ("2 null 1", "1.0"),
    ],
)
def test_null_is_nan_once_a_number_is_overdue(tmp_path, pattern, line, values, last):
    text = "\n".join(line.format(*each) for each in enumerate(values.split()))
    *earlier, found = curve(read(tmp_path, "loss", text, pattern)).values()
    assert str(found) == last and "nan" not in str(earlier)


def test_a_null_in_a_summary_is_no_report(tmp_path):
    assert curve(read(tmp_path, "loss", '{"epoch": 1, "loss": 2}\n{"loss": null, "done": true}')) == {1: 2}


def test_processes_that_print_alike_cannot_be_told_apart(tmp_path):
    message = (
        read(tmp_path, "val_loss", "epoch=0 val_loss=0.6\nepoch=0 val_loss=0.4").source.ambiguity().message()
    )
    assert "val_loss=0.6" in message and "val_loss=0.4" in message and "from one process" in message


@pytest.mark.parametrize(
    ("recorded", "name", "expected"),
    [
        ("pytorch", "val acc", [77.333, 78.333, 83.667, 84.0, 81.667, 85.333]),
        (
            "hugging-face",
            "eval_loss",
            [0.69249, 0.69122, 0.68969, 0.68799, 0.68518, 0.68343, 0.68108, 0.67959],
        ),
        ("lightning-rich", "val_loss", [0.38983, 0.30882, 0.31203, 0.32093, 0.33073, 0.3383]),
        ("lightning-tqdm", "val_loss", [0.38983, 0.30882, 0.31203, 0.32093, 0.33073, 0.3383]),
        ("torchrun", "all ranks val_loss", [0.53692, 0.53733, 0.4843, 0.45897]),
    ],
)
def test_real_programs_give_the_values_in_their_own_records(tmp_path, recorded, name, expected):
    """Recorded on a terminal, and shortened: no colours or paths, narrower bars, and fewer redraws."""
    text = (Path(__file__).parent / "printed" / f"{recorded}.txt").read_bytes().decode()
    reader = read(tmp_path, name, text)
    assert list(curve(reader).values()) == pytest.approx(expected, rel=2e-3)
    assert ("progress bar" in (reader.source.warning() or "")) == recorded.startswith("lightning")


def test_a_validation_score_that_is_passed_over_is_pointed_out(tmp_path):
    assert '"val acc"' in read(tmp_path, "acc", "acc: 0.9\nval acc: 0.8").source.warning()


def test_a_report_is_whole_once_every_metric_has_come(tmp_path):
    text = "epoch=3 Val Loss: 0.4 lr=0.1\nModel-Size: 12\nepoch=4 Val Loss: 0.3"
    [report] = read(tmp_path, "val_loss", text, also=["model_size"]).history.reports
    assert (report.step, report.metrics["val_loss"], report.metrics["model_size"]) == (3, 0.4, 12)


def test_a_pattern_reads_only_its_lines_by_its_groups(tmp_path):
    text = "val acc: 99\n#7 => 81.5% (tensor(0.5))\n#9 => 83% (0.4)"
    reader = read(tmp_path, "Val Acc", text, r"#(?P<step>\d+) => (?P<val_acc>\S+) \((?P<loss>.*)\)")
    assert [report[:2] for report in reader.history.reports] == [
        (7, {"Val Acc": 81.5, "loss": 0.5}),
        (9, {"Val Acc": 83, "loss": 0.4}),
    ]


EARLIER = "epoch=1 loss=0.5\nepoch=2 loss=0.2\nepoch=3 loss=0.4"


@pytest.mark.parametrize(
    ("earlier", "retry", "expected"),
    [
        (EARLIER, "epoch=4 loss=0.6", {1: 0.5, 2: 0.2, 3: 0.4, 4: 0.6}),
        (EARLIER, "epoch=3 loss=0.6", {1: 0.5, 2: 0.2, 3: 0.6}),
        (EARLIER, "epoch=1 loss=0.6", {1: 0.6}),
        (EARLIER, "test loss=0.01", {1: 0.5, 2: 0.2, 3: 0.4}),
        ("loss=0.5\nloss=0.2", "loss=0.6", {1: 0.5, 2: 0.2, 3: 0.6}),
        ("loss=0.5\nloss=0.2", "loss=0.5", {1: 0.5}),
        ("epoch=0.5 loss=0.5\nepoch=1.0 loss=0.2", "epoch=1.5 loss=0.6", {1: 0.5, 2: 0.2, 3: 0.6}),
    ],
)
def test_a_retry_goes_on_or_starts_over(tmp_path, earlier, retry, expected):
    (tmp_path / "checkpoint").touch()
    read(tmp_path, "loss", earlier)
    assert curve(read(tmp_path, "loss", retry)) == expected
    assert curve(read(tmp_path, "loss", "")) == expected


def test_a_long_history_is_thinned_but_keeps_its_best_and_its_last(tmp_path):
    read(tmp_path, "loss", "".join(f"step={n} loss={abs(n - 778)}\n" for n in range(1, 4501)))
    history = read(tmp_path, "loss", "").history
    assert len(history.reports) < 4000 and [each.step for each in history.best_and_last()] == [778, 4500]
