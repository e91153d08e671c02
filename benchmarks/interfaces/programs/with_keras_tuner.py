"""with_keras_tuner.py TRIALS_AS_JSON EPOCHS small | large"""

import json
import sys

import keras_tuner
import networks

trials, epochs, size = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
build, rows = getattr(networks, f"{size}_model"), getattr(networks, f"{size}_images")()


class Given(keras_tuner.Oracle):
    def populate_space(self, trial_id):
        return {"status": "RUNNING", "values": trials[int(trial_id)]}


tuner = keras_tuner.Tuner(Given("val_loss", max_trials=len(trials)), build, overwrite=True)
tuner.search(*rows["train"], validation_data=rows["validation"], epochs=epochs, verbose=0)
assert [trial.status for trial in tuner.oracle.trials.values()] == ["COMPLETED"] * len(trials)
