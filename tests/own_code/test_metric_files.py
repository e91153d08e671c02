"""Which numbers are read from files. Those in written/ are by Lightning 2.6 and Transformers 5.27."""

import csv
import io
import json
import math
import os
import re
import shutil
from pathlib import Path

import pytest

from hpsearch.base.errors import InputError
from hpsearch.base.objective import Objective
from hpsearch.base.trial import Decision
from hpsearch.trials.command.output import Shown
from hpsearch.trials.command.reports.files import source
from hpsearch.trials.command.reports.reader import Reader
from hpsearch.trials.command.reports.settings import ReportSettings
from hpsearch.trials.command.reports.source import Written
from hpsearch.trials.command.trainable import Command
from tests.own_code.searches import LOSS, settings_of
from tests.own_code.test_command import one_trial

WRITTEN = Path(__file__).parent / "written"


@pytest.fixture(autouse=True)
def _poll_each_time(monkeypatch):
    monkeypatch.setattr(source, "_POLL_SECONDS", 0)
    monkeypatch.setattr(source, "_IDLE_PER_BUSY", 0)


class Attempt:
    def __init__(self, folder, name="loss", glob="**/*", also=()):
        self.folder, self.told = folder, []
        settings = ReportSettings(files=f"{{trial_dir}}/{glob}")
        self.reader = Reader([Objective.of(name, "minimize"), *also], settings, folder)
        self.reader.read(Written([], is_last=True))
        self.reader.begin_attempt()

    def write(self, name, content, mode="w"):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open(f"{mode}b") as file:
            file.write(content.encode() if isinstance(content, str) else content)
        self.told += self.reader.read(Written([]))
        return self

    def refusal(self):
        self.reader.read(Written([], is_last=True, has_ended_well=True))
        return self.reader.source.ambiguity().message()

    def curve(self, has_ended_well=True):
        self.reader.read(Written([], is_last=True, has_ended_well=has_ended_well))
        assert not (ambiguity := self.reader.source.ambiguity()), ambiguity.message()
        return {each.step: each.metrics[self.reader.objective] for each in self.reader.history.reports}


def test_lightnings_sparse_rows_and_new_headers(tmp_path):
    rows = list(csv.DictReader((WRITTEN / "metrics.csv").read_text().splitlines()))
    attempt = Attempt(tmp_path, "val/loss")
    for count in range(1, len(rows) + 1):
        names = [name for name in rows[0] if any(row[name] for row in rows[:count])]
        lines = [names, *([row[name] for name in names] for row in rows[:count])]
        text = "".join(",".join(line) + "\r\n" for line in lines)
        for end in (0, len(text) // 2, len(text) - 5, len(text)):
            attempt.write("version_0/metrics.csv", text[:end])
    expected = {int(row["step"]): float(row["val_loss"]) for row in rows if row["val_loss"]}
    assert attempt.curve() == expected and len(attempt.told) == len(expected) == 7
    assert attempt.reader.source.found()["val/loss"] == "version_0/metrics.csv: val_loss"


def test_hugging_faces_checkpoints_repeat_nothing(tmp_path):
    state, attempt = json.loads((WRITTEN / "trainer_state.json").read_text()), Attempt(tmp_path, "eval_loss")
    expected = {}
    for at, row in enumerate(state["log_history"]):
        if "eval_loss" in row and row["step"] not in expected:
            expected[row["step"]] = row["eval_loss"]
            text = json.dumps(state | {"log_history": state["log_history"][: at + 1]}, indent=2)
            for part in (text[:-9], text):
                attempt.write(f"checkpoint-{row['step']}/trainer_state.json", part)
    shutil.copy(WRITTEN / "trainer_state.json", tmp_path)
    assert attempt.curve() == expected and len(attempt.told) == len(expected) == 8


def test_hugging_faces_results(tmp_path):
    text = (WRITTEN / "all_results.json").read_text()
    attempt = (
        Attempt(tmp_path, "eval accuracy").write("all_results.json", text).write("eval_results.json", text)
    )
    assert attempt.curve() == {2: 0.565} and not attempt.reader.source.warning()


def events(*scalars):
    """By TensorBoard's own writer: in turn as PyTorch and as TensorFlow 2 write a scalar."""
    pytest.importorskip("tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter
    from tensorboard.util.tensor_util import make_tensor_proto

    writer = RecordWriter(content := io.BytesIO())
    for step, tag, value in scalars:
        image = Summary.Value(tag=tag, image=Summary.Image(encoded_image_string=b"x" * 50))
        simple = Summary(value=[image, Summary.Value(tag=tag, simple_value=value)])
        tensor = Summary(value=[Summary.Value(tag=tag, tensor=make_tensor_proto(float(value)))])
        writer.write(Event(step=step, summary=tensor if step % 2 else simple).SerializeToString())
    return content.getvalue()


def test_events_that_come_a_few_bytes_at_a_time(tmp_path):
    content = events((0, "val/loss", 0.1), (1, "val/loss", 0), (300, "val/loss", -2.5))
    attempt = Attempt(tmp_path, "val_loss", "logs")
    for at in range(0, len(content), 7):
        attempt.write("logs/run/events.out.tfevents.1", content[at : at + 7], "a")
    assert attempt.curve() == {0: 0.1, 1: 0, 300: -2.5}


def test_a_damaged_event_is_not_read(tmp_path):
    content = events((2, "loss", 0.5), (4, "loss", 0.25))
    attempt = Attempt(tmp_path, glob="*tfevents*").write("a.tfevents", content[:-8] + bytes(8))
    assert attempt.curve() == {2: 0.5}


@pytest.mark.parametrize(
    ("name", "file", "text", "curve"),
    [
        ("accuracy", "results.json", '{"val": {"accuracy": 0.9}, "name": "a"}', {1: 0.9}),
        (
            "val loss",
            "a.json",
            '{"val": [{"epoch": 3, "loss": 2}], "train": [{"epoch": 3, "loss": 1}]}',
            {3: 2},
        ),
        ("val_loss", "history.json", '{"loss": [1, 1], "val_loss": [3, 2]}', {1: 3, 2: 2}),
        ("loss", "a.json", '{"epoch": [5, 6], "loss": [3, 2]}', {5: 3, 6: 2}),
        ("loss", "a.json", '[{"loss": 3}, {"loss": 3}]', {1: 3, 2: 3}),
        (
            "loss",
            "metrics.json",
            '{"iteration": 9, "loss": 3}\n{"iteration": 19, "loss": 2}\n',
            {9: 3, 19: 2},
        ),
        ("val loss", "a.jsonl", '{"split": "val", "loss": 3}\n{"split": "train", "loss": 1}\nx\n', {1: 3}),
        ("loss", "a.jsonl", '{"loss": null}\n{"loss": 3}\n{"loss": null}\n', {1: 3}),
        ("loss", "train_log.csv", "\ufeff epoch,  loss, val_loss\n 1, 0.5, 0.7\n", {1: 0.5}),
        ("loss", "a.csv", 'note,loss\n"a,\n7",0.5\nb,tensor(0.25)', {1: 0.5, 2: 0.25}),
        ("loss", "a.tsv", "step\tloss\n1\t3\nloss\tstep\n2\t5\n", {1: 3, 5: 2}),
        ("val loss", "val/epoch_4.json", '{"loss": 3}', {4: 3}),
        ("loss", "a.json", '{"val_loss": 3}', {}),
    ],
)
def test_shapes_of_file(tmp_path, name, file, text, curve):
    assert Attempt(tmp_path, name).write(file, text).curve() == curve


def test_nulls_at_the_end_are_a_divergence(tmp_path):
    assert math.isnan(Attempt(tmp_path).write("a.jsonl", '{"loss": 3}\n{"loss": null}\n').curve()[2])


def test_the_last_line_of_a_killed_program_is_not_read(tmp_path):
    assert Attempt(tmp_path).write("a.csv", "step,loss\n1,0.51\n2,0.4").curve(False) == {1: 0.51}
    assert Attempt(tmp_path).write("a.csv", "2,0.49\n", "a").curve() == {1: 0.51, 2: 0.49}


def test_a_file_that_is_overwritten(tmp_path):
    attempt = Attempt(tmp_path)
    for epoch, value in enumerate((30, 2, 30), 1):
        attempt.write("a.json", "").write("a.json", f'{{"epoch": {epoch}, "loss": {value}}}')
    assert attempt.curve() == {1: 30, 2: 2, 3: 30} and "overwrites loss" in attempt.reader.source.warning()


@pytest.mark.parametrize(
    ("file", "shape"), [("a.json", '{"loss": %s}'), ("a.jsonl", '{"loss": %s}\n'), ("a.csv", "loss\n%s\n")]
)
def test_a_placeholder_with_no_step_does_not_count(tmp_path, file, shape):
    assert Attempt(tmp_path).write(file, shape % 0.0).write(file, shape % 0.25).curve() == {1: 0.25}


def test_a_placeholder_does_not_outlive_a_crash_or_a_cut_result(tmp_path):
    assert Attempt(tmp_path).write("a.json", '{"loss": 0}').curve(False) == {}
    assert Attempt(tmp_path).write("a.json", '{"loss": 0.0}').write("a.json", '{"loss": 0.2').curve() == {}


@pytest.mark.parametrize("seen", [(1, 2, 3), (1, 3), (3,)])
@pytest.mark.parametrize(
    "shape",
    [
        lambda values: {"loss": [0] * len(values), "val_loss": values},
        lambda values: {"loss": [0] * 2 * len(values), "val_loss": values},
        lambda values: {"epoch": len(values), "val_loss": values},
        lambda values: {"val": {"loss": values}},
        lambda values: {"val_loss": dict(enumerate(values))},
        lambda values: {"results": [{"val_loss": each} for each in values]},
    ],
)
def test_a_list_is_refused_until_it_is_called_a_history_whenever_it_is_seen(tmp_path, shape, seen):
    def attempt(folder, name):
        own = Attempt(tmp_path / folder, name)
        for count in seen:
            own.write("metrics.json", json.dumps(shape([0.9, 0.2, 0.5][:count])))
        return own

    advised = re.search(r"name: (history\..+), direction", attempt("a", "val_loss").refusal())[1]
    assert attempt("b", advised).curve() == {1: 0.9, 2: 0.2, 3: 0.5}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text",
    [
        "# run 1\n# lr,0.1\nepoch,val_loss\n# the loss, by epoch\n1,0.5\n# 2,0.01\n2,0.25\n",
        "Validation loss, first try\n\nepoch,val_loss\n-,nats\n1,0.5\n2,0.25\n",
        "Results,\nlr,0.1\nepoch;val_loss\n1;0.5\n2;0.25\n",
        "# epoch,val_loss\n1,0.5\n2,0.25\n",
        "sep=,\nepoch,val_loss\n1,0.5\n2,0.25\n",
        "sep=;\nval_loss\n0,5\n0,25\n",
        "My run\nepoch;val_loss;lr\n1;0,5;0,1\n2;2,5E-01;0,1\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text, ending):
    attempt = Attempt(tmp_path, "val_loss")
    for character in text.replace("\n", ending):
        attempt.write("a.csv", character, "a")
    assert [each.metrics["val_loss"] for each in attempt.told] == [0.5, 0.25]
    assert attempt.curve() == {1: 0.5, 2: 0.25}


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("m.json", '{"loss": 0.2', "m.json could not be read: it is cut short or is not JSON (Expecting"),
        ("m.json", "", "m.json could not be read: it is empty"),
        ("m.jsonl", "{'loss': 1}\n", "m.jsonl could not be read: no line"),
        ("m.csv", "1,0.5\n", "m.csv could not be read: it has no header"),
        ("m.yaml", "loss: 1", "The format of m.yaml"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, file, text, said):
    attempt = Attempt(tmp_path).write(file, text)
    assert attempt.curve() == {} and said in attempt.reader.source.what_was_seen()


@pytest.mark.parametrize(("second", "advice"), [("a.csv", "each step once"), ("b.csv", "Name one file")])
def test_the_advice_for_two_values_fits_their_files(tmp_path, second, advice):
    attempt = Attempt(tmp_path).write("a.csv", "epoch,loss\n0,0.1\n").write(second, "epoch,loss\n0,0.25\n")
    assert advice in attempt.refusal()


def test_several_metrics_make_one_report(tmp_path):
    attempt = Attempt(tmp_path, also=["size"]).write("a.csv", "step,loss,size\n1,3,\n1,,7\n")
    assert [(each.step, each.metrics) for each in attempt.told] == [(1, {"loss": 3, "size": 7})]


@pytest.mark.parametrize(
    ("files", "ways"),
    [
        ({"a.json": '{"train": {"loss": 1}, "val": {"loss": 2}}'}, {"train.loss": 1, "val.loss": 2}),
        ({"train/a.csv": "loss\n1\n", "validation/a.csv": "loss\n2\n"}, {"validation loss": 2}),
        ({"a.csv": "fold,epoch,loss\n0,1,1\n1,1,2\n"}, {"fold 1 loss": 2}),
        ({"rank0.json": '{"loss": 1}', "rank1.json": '{"loss": 2}'}, {"rank 0 loss": 1}),
        ({"a.json": '{"loss": [1, 2, 3]}'}, {}),
        ({"a.json": '{"folds": [{"loss": 1}, {"loss": 2}]}'}, {}),
        ({"a.csv": "step,loss\n1,1\n1,2\n"}, {}),
        ({"a/r.json": '{"loss": 1}', "b/r.json": '{"loss": 2}'}, {}),
    ],
)
def test_a_name_that_matches_different_things_is_refused(tmp_path, files, ways):
    def attempt(name):
        own = Attempt(tmp_path / str(len(list(tmp_path.iterdir()))), name)
        for file, text in files.items():
            own.write(file, text)
        return own

    message = attempt("loss").refusal()
    for name, value in ways.items():
        assert f"objective: {{name: {name}, direction: minimize}}" in message
        assert list(attempt(name).curve().values()) == [value]


def rows(*pairs):
    return "".join(f'{{"step": {step}, "loss": {loss}}}\n' for step, loss in pairs)


@pytest.mark.parametrize(
    ("file", "mode", "again", "curve"),
    [
        ("a.jsonl", "a", [(4, 6)], {1: 9, 2: 1, 3: 7, 4: 6}),
        ("a.jsonl", "a", [(1, 8)], {1: 8}),
        ("a.jsonl", "w", [(1, 8), (2, 1)], {1: 8, 2: 1}),
        ("b.jsonl", "w", [(2, 5)], {1: 9, 2: 5}),
        ("b.jsonl", "w", [(1, 9), (2, 1), (3, 7), (4, 6)], {1: 9, 2: 1, 3: 7, 4: 6}),
    ],
)
def test_a_retry_goes_on_or_starts_over(tmp_path, file, mode, again, curve):
    Attempt(tmp_path).write("a.jsonl", rows((1, 9), (2, 1)))
    with (tmp_path / "a.jsonl").open("a") as unread:
        unread.write(rows((3, 7)))
    assert Attempt(tmp_path).write(file, rows(*again), mode).curve() == curve
    assert Attempt(tmp_path).curve() == curve


def test_what_was_there_before_counts_only_once_it_is_written_again(tmp_path):
    (tmp_path / "a.json").write_text('{"loss": 1}')
    (tmp_path / "b.csv").write_text("step,loss\n1,0\n")
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    assert Attempt(tmp_path).curve() == {}
    assert Attempt(tmp_path).write("a.json", '{"loss": 1}').curve() == {1: 1}


def test_a_link_out_of_the_folder_and_our_own_files_are_not_read(tmp_path):
    (folder := tmp_path / "trial").mkdir()
    (folder / "a.json").symlink_to(tmp_path / "shared.json")
    attempt = Attempt(folder).write("a.json", '{"loss": 1}').write(".hpsearch-config.json", '{"loss": 1}')
    assert attempt.curve() == {} and "No file" in attempt.reader.source.what_was_seen()


def test_a_poll_reads_only_what_is_new(tmp_path, monkeypatch):
    attempt, sizes = Attempt(tmp_path).write("a.csv", "step,loss,note\n" + f"1,,{'x' * 999}\n" * 3000), []
    pread = os.pread
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(len(got := pread(*given))) or got)
    assert attempt.write("a.csv", "2,5,\n", "a").curve() == {2: 5} and 0 < sum(sizes) < 5000


@pytest.mark.parametrize(
    ("reports", "problem"),
    [
        ("results.json", "trials would share"),
        (["{trial_dir}/../a.csv"], "trials would share"),
        ("{trial_dir}/{lr}.csv", "only {trial_dir}"),
        ("{trial_dir}/**.csv", "alone between slashes"),
        ({"files": "{trial_dir}/a.csv", "pattern": "(?P<loss>.)"}, "printed lines"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(tmp_path, reports, problem):
    with pytest.raises(InputError, match=problem):
        settings_of(tmp_path, command="true", objective=LOSS, reports=reports)


def test_a_program_without_files_keeps_its_version(tmp_path):
    program = Command(settings_of(tmp_path, command="true", objective=LOSS)).program()
    assert program.settings["reports"] == {"pattern": None, "take": "best"}


def test_a_running_trial_is_pruned_by_its_file_and_not_by_what_it_prints(tmp_path):
    script = 'echo loss=0; printf "epoch,loss\\n3,0.5\\n" > "$1/a.csv"; sleep 60'
    keys = {"decision": Decision.STOP, "reports": "{trial_dir}/*.csv"}
    result, heard = one_trial(tmp_path, script, "{trial_dir}", **keys)
    assert (result.outcome, result.value, heard) == ("pruned", 0.5, [(3, 0.5)])


@pytest.mark.parametrize("pattern", [None, r"val loss (?P<val_loss>\S+) acc (?P<acc>\S+)"])
def test_printed_metrics_name_their_line(tmp_path, pattern):
    reader = Reader(["val_loss"], ReportSettings(pattern=pattern), tmp_path)
    reader.read(Written([Shown(line := "epoch 1 val loss 0.5 acc 0.9")]))
    found = reader.source.found()
    assert found["val_loss"] == line and list(found.values()) == [line, line]
