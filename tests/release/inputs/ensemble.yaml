# Unlike networks, averaged.
data:
  train: sales.csv
  test: 0.15
  label: sold
  features: {numeric: [size, age], one_hot: [colour], embedding: [shop]}
space:
  hidden_units: [8]
  numeric_embedding: {none: {}, piecewise_linear: {bins: 4, size: 3}, periodic: {frequencies: 3, size: 3}}
  scaling: [standard, quantile]
  heads: [1, 2]
  learning_rate: 0.03
  batch_size: 32
training:
  epochs: 8
study:
  trials: 3
  workers: 1
  pruner: none
  start_with:
    - {numeric_embedding: none, scaling: standard, heads: 1}
    - {numeric_embedding: piecewise_linear, scaling: standard, heads: 2}
    - {numeric_embedding: periodic, scaling: quantile, heads: 1}
export:
  ensemble: 3
