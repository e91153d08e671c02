# The built-in space and its five folds, with narrow layers so that the files stay small.
data:
  train: sales.csv
  test: 0.15
  label: grade
  features: {numeric: [size, age], datetime: [listed], one_hot: [colour], embedding: [shop]}
space:
  preset: auto
  hidden_units: {layers: 1, width: {min: 8, max: 12}, activation: [relu, silu]}
training:
  epochs: 8
study:
  trials: 3
  workers: 1
export:
  ensemble: 1
