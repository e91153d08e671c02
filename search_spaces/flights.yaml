# How late will a flight from New York arrive, given how late it left?
data:
  train: flights.csv
  test: 0.15
  label: arr_delay

objective: mae

space:
  hidden_units:
    layers: {min: 1, max: 3}
    units: {min: 16, max: 128, log: true}
    activation: [relu, elu]
  optimizer: [Adam, RMSprop]
  loss: [MeanAbsoluteError, Huber]
  learning_rate: {min: 1e-3, max: 3e-2, log: true}
  batch_size: 128

training:
  epochs: 30
  metrics: [rmse]

study:
  trials: 30
