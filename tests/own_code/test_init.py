"""`init --command` and `check --try`, on scripts that need no framework. recipes/ has those that do."""

import json
import re
import shlex
import sys
from pathlib import Path

import jsonschema
import pytest

from hpsearch.config import kinds
from hpsearch.config.documents import read_document
from hpsearch.config.schema import build_schema
from hpsearch.trials.command.options import reading
from hpsearch.trials.command.options.launch import script_in
from hpsearch.trials.command.options.metrics import best_objective, direction_of_name, reported_in
from hpsearch.trials.command.options.reading import Option
from hpsearch.trials.command.options.usual import outputs_among, usual_search
from tests.cli.in_process import hpsearch, succeeding

PARSER = """
import argparse, pathlib
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("-b", "--batch-size", type=int, default=32)
parser.add_argument("--out", default="out")
"""
TRAINING = """
args = parser.parse_args()
pathlib.Path(args.out, "model").write_text(repr(args.lr))
for epoch in (1, 2):
    print(f"epoch {epoch} train loss {args.lr:.6f} val loss {abs(args.lr - 0.03) + 1 / epoch:.6f}")
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")


def drafted(source, command="python train.py", *more):
    Path("train.py").write_text(source)
    before = set(Path().rglob("*"))
    _, notes = succeeding("init", "--command", command, *more)
    assert set(Path().rglob("*")) - before == {Path("space.yaml")}
    return read_document(Path("space.yaml")).value, notes


def refusal(source, *arguments):
    Path("train.py").write_text(source)
    status, _, said = hpsearch("init", *arguments)
    assert status == 2 and not Path("space.yaml").exists()
    return said


def tried(*more):
    status, out, _ = hpsearch("check", "space.yaml", "--try", "--json", *more)
    return status, json.loads(out)


def test_two_commands_reach_the_winner(monkeypatch):
    with monkeypatch.context() as core:
        core.setattr(kinds, "own_name", lambda: "hpsearch-core")
        written, _ = drafted(PARSER + TRAINING)
        assert "hpsearch-core" in hpsearch("init", "a.csv", "--label", "y", "--force")[2]
    jsonschema.validate(written, build_schema())
    assert written["command"] == "python train.py --out {trial_dir} {flags}"
    assert written["objective"] == {"name": "val loss", "direction": "minimize"}
    assert written["space"] == {
        "lr": {"min": 0.001, "max": 0.1, "log": True, "default": 0.01},
        "batch-size": {"values": [16, 32, 64], "default": 32},
    }
    succeeding("run", "space.yaml", "--trials", 3, "--workers", 1)
    rates = [float(each.read_text()) for each in sorted(Path("runs/train/trials").rglob("model"))]
    assert rates[0] == 0.01 and len(set(rates)) == 3
    assert float(Path("runs/train/best/model").read_text()) == min(rates, key=lambda lr: abs(lr - 0.03))


def test_given_options_are_the_defaults_and_the_rest_stays():
    more = 'parser.add_argument("data"); parser.add_argument("--note")\n'
    note = "it's {a} #b: ${c}"
    command = f"A=1 python -u train.py 'my data' --lr=0.5 -b 8 --out old --note {shlex.quote(note)}"
    written, _ = drafted(PARSER + more + TRAINING, command)
    assert [each["default"] for each in written["space"].values()] == [0.5, 8]
    status, facts = tried()
    words = shlex.split(facts["command"])
    assert status == 0 and words[:8] == ["env", "A=1", "python", "-u", "train.py", "my data", "--note", note]
    assert words[10:] == ["--batch-size", "8", "--lr", "0.5"]


def test_what_is_required_is_filled_in_or_asked_for():
    source = PARSER.replace("default=0.01", "required=True").replace('default="out"', "required=True")
    more = 'parser.add_argument("data"); parser.add_argument("--model", required=True)\n'
    assert "also needs data, --model." in refusal(source + more + TRAINING, "--command", "python train.py")
    written, _ = drafted(source + more + TRAINING, "python train.py d --model m")
    assert written["space"]["lr"]["default"] == 0.001


def test_the_other_options_are_listed_as_text_and_without_secrets():
    more = """
parser.add_argument("--api-key", default="s3cr3t-value")
parser.add_argument("--db", default="postgresql://me:hunter22@db/x")
parser.add_argument("--name", default="a\\ncommand: rm", help="b\\nobjective: c\\u2028d: e")
parser.add_argument("--augment", type=bool, default=False)
parser.add_argument("--amp", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--layers", type=int, nargs="+", default=[8, 4])
"""
    report = 'args = parser.parse_args(); print("val_loss=1", args.augment, args.amp, args.layers)'
    written, _ = drafted(PARSER + more + report)
    text = Path("space.yaml").read_text()
    assert list(written) == ["command", "objective", "space", "study"]
    assert "s3cr3t" not in text and "hunter22" not in text and "type=bool" in text
    for name in ("name", "augment", "layers"):
        text = text.replace(f"# {name}:", f"{name}:")
    Path("space.yaml").write_text(text.replace("# no-amp: false", "no-amp: true"))
    assert tried()[1]["metrics"]["val_loss"] == "val_loss=1 False False [8, 4]"


def uncomment_the_others():
    start, mark, rest = Path("space.yaml").read_text().partition("a range or a list.\n")
    others, _, study = rest.partition("study:")
    Path("space.yaml").write_text(f"{start}{mark}{re.sub('(?m)^  # ', '  ', others)}study:{study}")
    return read_document(Path("space.yaml")).value["space"]


def test_uncommenting_an_option_leaves_its_value():
    more = """
def split(mark): return lambda text: [int(each) for each in text.split(mark)]
parser.add_argument("--dims", type=split(","), default="64,32")
parser.add_argument("--listed", type=split(","), default=[8, 4])
parser.add_argument("--shape", type=split("x"), default=[3, 3])
parser.add_argument("--share", type=lambda text: float(text) / 100, default="50")
parser.add_argument("--tag", action="append", default=["a"])
parser.add_argument("--skip", nargs="+", default=[])
a = parser.parse_args(); print("val_loss=1", a.dims, a.listed, a.shape, a.share, a.tag, a.skip)
"""
    drafted(PARSER + more)
    space = uncomment_the_others()
    assert [space[name] for name in ("dims", "listed", "shape")] == ["64,32", "8,4", None]
    assert tried()[1]["metrics"]["val_loss"] == "val_loss=1 [64, 32] [8, 4] [3, 3] 0.5 ['a'] []"


def test_uncommenting_sets_no_computed_or_secret_setting():
    Path("a.yaml").write_text(
        "lr: 0.1\nname: run_${lr}\ntags: ['${lr}']\ndata: ???\npassword: hunter22\nepochs: 3\n"
    )
    drafted(
        "import argparse; p = argparse.ArgumentParser(); p.add_argument('--config'); p.parse_args()",
        "python train.py --config a.yaml",
    )
    assert "run_${lr}" in Path("space.yaml").read_text()
    assert list(uncomment_the_others()) == ["lr", "epochs"]


def test_a_try_shows_the_value_of_the_line_that_it_shows():
    lines = "Epoch 1 val loss 0.75\nEpoch 2 val loss 0.5"
    drafted(PARSER + f"parser.parse_args(); print({lines!r})", "python train.py", "--objective", "val loss")
    facts = tried()[1]
    assert facts["metrics"]["val loss"] == "Epoch {step} val loss {value}".format(**facts["report"])


def test_the_probe_leaves_no_file_and_changes_none():
    Path("kept").write_text("kept")
    start = """
import atexit, logging, os, shutil, socket, subprocess
os.makedirs("logs/a"); logging.basicConfig(filename="log.txt"); open("kept", "w").write("lost")
atexit.register(open, "late", "w")
for change in (lambda: os.remove("kept"), lambda: os.rename("kept", "b"),
               lambda: subprocess.run(["touch", "c"]),
               lambda: socket.socket(socket.AF_UNIX).connect("nothing"), lambda: os.open("d", os.O_CREAT)):
    try: change()
    except PermissionError: pass
    else: raise SystemExit("allowed")
"""
    written, _ = drafted(start + PARSER + TRAINING)
    assert "lr" in written["space"] and Path("kept").read_text() == "kept"


@pytest.mark.parametrize(
    ("source", "command", "why"),
    [
        ("raise SystemExit('it ran')", "python train.py", "no parser of options"),
        ("", "sh -c true", "not a Python script"),
        ("import argparse, nowhere", "python train.py", "No module named 'nowhere'"),
        ("import argparse; input()", "python train.py", "EOFError"),
        ("import argparse, net; net.fit()", "python train.py", "about to train"),
        ("import argparse, time; time.sleep(60)", "python train.py", "no options after 0.5 s"),
    ],
)
def test_a_program_that_cannot_be_read_gets_a_template(source, command, why, monkeypatch):
    monkeypatch.setattr(reading, "PROBE_SECONDS", 0.5 if "sleep" in source else 60)
    Path("net.py").write_text("def fit(): raise SystemExit('it trained')")
    written, notes = drafted(source, command)
    assert "template" in notes and why in notes
    assert written["command"] == f"{command} {{flags}}"


def test_a_module_with_an_early_parser_and_subcommands():
    Path("pkg").mkdir()
    Path("pkg/main.py").write_text("""
import argparse
early = argparse.ArgumentParser(add_help=False); early.add_argument("--seed"); early.parse_known_args()
parser = argparse.ArgumentParser()
fit = parser.add_subparsers().add_parser("fit")
fit.add_argument("-lr", type=float, default=0.1); fit.add_argument("rest", nargs="*")
parser.parse_args()
""")
    assert "one of fit" in refusal("", "--command", "python -m pkg.main")
    written, notes = drafted("", "python -m pkg.main fit -- a", "--objective", "gain:max")
    assert written["command"] == "python -m pkg.main fit -lr {lr} {flags} -- a"
    assert written["objective"] == {"name": "gain", "direction": "maximize"}
    assert "overwrite each other's" in notes


CLICK = """
import click
@click.group()
def app(): pass
@app.command()
@click.argument("data")
@click.option("--learning-rate", default=0.1)
@click.option("--dropout", type=click.FloatRange(0, 1), default=0.1)
@click.option("--output-dir", type=click.Path())
def fit(**given): print(f"val_acc={given['dropout']}")
app()
"""
TYPER = """
import pathlib, typer
app = typer.Typer()
@app.command()
def fit(data: str, learning_rate: float = 0.1, dropout: float = 0.1, output_dir: pathlib.Path = "out"):
    print(f"val_acc={dropout}")
@app.command()
def other(): pass
app()
"""


@pytest.mark.parametrize("source", [CLICK, TYPER], ids=["click", "typer"])
def test_click_and_typer(source):
    assert "also needs data" in refusal(source, "--command", "python train.py fit")
    written, _ = drafted(source, "python train.py fit rows --dropout 0.25")
    assert written["command"] == "python train.py fit rows --output-dir {trial_dir} {flags}"
    assert list(written["space"]) == ["learning-rate", "dropout"]
    assert written["objective"] == {"name": "val_acc", "direction": "maximize"}
    assert tried()[1]["report"]["value"] == 0.25


@pytest.mark.parametrize(
    "arguments", [["python train.py"], ["python train.py --config=a.json", "--config", "a.json"]]
)
def test_a_config_file_and_a_file_of_results(arguments):
    Path("a.json").write_text('{"optimizer": {"lr": 0.1}, "out_dir": "out", "password": "hunter22"}')
    source = """
import argparse, json
parser = argparse.ArgumentParser(); parser.add_argument("--config", default="a.json")
config = json.load(open(parser.parse_args().config))
json.dump({"val_f1": config["optimizer"]["lr"]}, open(config["out_dir"] + "/results.json", "w"))
"""
    written, _ = drafted(source, *arguments)
    assert "{config}" in written["command"] and written["config"] == "a.json"
    assert "hunter22" not in Path("space.yaml").read_text()
    status, facts = tried()
    assert status == 0 and facts["report"]["value"] == 0.1 and "results.json" in facts["metrics"]["val_f1"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Give a script"),
        (["--command", ""], "expected a program"),
        (["--command", "python train.py > log"], "no shell"),
        (["--command", "python other.py"], "there is no other.py"),
        (["--command", "python train.py --lr fast"], "invalid float value"),
        (["--command", "python", "train.py"], "in quotes"),
        (["--command", "python train.py", "--objective", "gain"], '"gain:min" or "gain:max"'),
        (["--command", "python train.py", "--config", "a.yaml"], "cannot be read"),
    ],
)
def test_mistakes(arguments, said):
    assert said in refusal(PARSER + TRAINING, *arguments)


@pytest.mark.parametrize(
    ("command", "interpreter", "target", "has_ranks"),
    [
        ("bin/torchrun --nproc-per-node 2 train.py X", "/env/python3", "train.py", True),
        ("bin/accelerate launch --config_file a.yaml -m pkg.train X", "/env/python3", "-m pkg.train", True),
        ("python -m torch.distributed.run --nnodes=1 train.py X", "python", "train.py", True),
        ("mpirun -n 2 python3.9 -W ignore train.py X", "python3.9 -W ignore", "train.py", True),
        ("uv run --python python3.12 train.py X", "uv run --python python3.12 python", "train.py", False),
        ("conda run -n ml torchrun train.py X", "conda run -n ml python", "train.py", True),
    ],
)
def test_the_script_behind_a_launcher(command, interpreter, target, has_ranks, tmp_path):
    Path("bin").mkdir()
    for name in ("torchrun", "accelerate"):
        Path("bin", name).write_text("#!/env/python3\n")
        Path("bin", name).chmod(0o755)
    script = script_in(words := command.split(), tmp_path)
    assert (" ".join(script.interpreter), " ".join(script.target)) == (interpreter, target)
    assert words[script.arguments_from :] == ["X"] and script.has_ranks == has_ranks


@pytest.mark.parametrize(
    ("source", "name", "direction", "file"),
    [
        (
            "print('Test set: Average loss: {:.4f}, Accuracy: {}/{}'.format(a, b, c))",
            "test average loss",
            "min",
            "",
        ),
        ("log.info('epoch %d valid ppl %.2f', epoch, ppl); print('test loss', x)", "valid ppl", "min", ""),
        ("print('loss: %.3f val_acc: %.3f' % (a, b))", "val_acc", "max", ""),
        ("print(f'{phase} Loss: {loss:.4f}')", "val Loss", "min", ""),
        (
            "class A(LightningModule):\n def f(self): self.log(f'{stage}/acc', 1); CSVLogger",
            "val/acc",
            "max",
            "csv",
        ),
        ("writer.add_scalar('eval/return', value, step)", "eval/return", "max", "tfevents"),
        ("Trainer(Arguments(metric_for_best_model='f1'), eval_dataset=rows)", "eval_f1", "max", ""),
        ("print(f'Accuracy averaged over {n} runs: {a}'); print('test acc', a)", "test acc", "max", ""),
        ("print(f'Accuracy on the test images: {a} %')", "test accuracy", "max", ""),
        ("model.fit(x, y, validation_split=0.1)", "val_loss", "min", ""),
    ],
)
def test_the_objective_in_a_source(source, name, direction, file):
    Path("a.py").write_text(source)
    found = best_objective(reported_in([Path("a.py")], []), [])
    assert (found.name, direction_of_name(found.name)[:3]) == (name, direction)
    assert file in found.files if file else found.files is None


def test_a_trainer_is_told_to_evaluate():
    more = (
        'parser.add_argument("--eval_strategy", default="no"); parser.parse_args(); Trainer(eval_dataset=1)'
    )
    written, _ = drafted(PARSER + more)
    assert "--eval_strategy epoch" in written["command"] and written["objective"]["name"] == "eval_loss"


def test_neither_an_error_message_nor_a_running_mean_is_an_objective():
    Path("a.py").write_text("""
log.info(f"Error: {error}")
print(f"Eval Epoch: {epoch} [{num_samples} / {all_samples}] Loss: {total / num_samples}")
""")
    assert best_objective(reported_in([Path("a.py")], []), []) is None


def test_a_training_loss_is_no_objective():
    _, notes = drafted(PARSER + "parser.parse_args(); print(f'step 1 loss {0.5} train acc {0.5}')")
    assert "--objective" in notes and "TODO" in Path("space.yaml").read_text()
    status, facts = tried()
    assert status == 1 and "never reported val_loss" in facts["problem"]
    assert facts["metrics"]["loss"] == "step 1 loss 0.5 train acc 0.5"


def test_only_what_is_safe_to_change_is_searched():
    values = {"min_lr": 1e-6, "eval.batch_size": 8, "d_model": 24, "n_heads": 8, "width": 32, "height": 32}
    values |= {"momentum": 0.9, "opt": "adamw", "lora_dropout": 0.1}
    options = [Option(name, value, type(value).__name__) for name, value in values.items()]
    assert not any(usual_search(each, options) for each in options)
    places = {"data_dir": "a", "model_dir": "b", "save": "out/model.pt", "paths.log_dir": "${root}/logs"}
    assert outputs_among(Option(*each, "str") for each in places.items()) == {"save": "{trial_dir}/model.pt"}


def test_a_try_stops_at_the_first_report_or_the_timeout():
    drafted(PARSER + "import time; parser.parse_args(); print('val loss 0.5 acc 0.25'); time.sleep(60)")
    out, _ = succeeding("check", "space.yaml", "--try")
    assert "--lr 0.01" in out and "Reported: val loss = 0.5" in out
    status, facts = tried("--set", "objective={name: gain, direction: maximize}", "--timeout", "2s")
    assert status == 1 and "stopped before it reported gain" in facts["problem"]
    assert sorted(each.name for each in Path().iterdir()) == ["space.yaml", "train.py"]
