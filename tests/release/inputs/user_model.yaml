# A KerasTuner model with a conditional scope, under TPE. Its columns' kinds are inferred.
data:
  train: sales.csv
  test: 0.15
  label: margin
  drop: [price, sold, grade]
model: model.py:Margins
space:
  batch_size: 32
training:
  epochs: 5
study:
  trials: 7
  workers: 1
  seed: 1
  sampler: {name: tpe, n_startup_trials: 3}
