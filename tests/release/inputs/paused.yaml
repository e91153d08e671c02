# As paused_command.yaml, with the checkpoints of the built-in network.
data:
  train: sales.csv
  test: 0.15
  label: price
  features: {numeric: [size, age], one_hot: [colour, shop]}
space:
  hidden_units: {layers: 1, width: 8, activation: tanh}
  learning_rate: {min: 1e-6, max: 0.1, log: true}
  batch_size: 32
training: {epochs: 5, early_stopping_epochs: 0}
study:
  trials: 3
  workers: 1
  pruner: {name: asha, pause: true}
  start_with:
    - learning_rate: 0.05
    - learning_rate: 0.01
    - learning_rate: 1e-4
    - learning_rate: 3e-5
    - learning_rate: 1e-5
    - learning_rate: 3e-6
export: {formats: keras}
