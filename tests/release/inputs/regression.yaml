# TPE with median pruning, on a conditional space. Smooth activations keep rounding errors from growing.
# TPE breaks ties in a way that depends on the processor. So the conditional settings are real numbers,
# and no draw sees two trials with one batch_size.
data:
  train: sales.csv
  test: 0.15
  label: price
  features: {numeric: [size, age], one_hot: [colour], ordinal: [shop]}
space:
  hidden_units:
    layers: [1, 2]
    width: [4, 8, 12]
    activation: [elu, tanh]
  optimizer: {Adam: {beta_2: {min: 0.9, max: 0.999}}, SGD: {momentum: {min: 0.0, max: 0.9}}}
  learning_rate: {min: 2e-3, max: 4e-2, log: true}
  batch_size: {min: 16, max: 150}
training:
  epochs: 6
  metrics: [mae]
study:
  trials: 8
  workers: 1
  seed: 5
  sampler: {name: tpe, n_startup_trials: 4}
  pruner: {name: median, n_startup_trials: 3, n_warmup_steps: 2}
