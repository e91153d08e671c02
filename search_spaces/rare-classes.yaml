# Will a flight from New York be cancelled, given the weather? One in 38 is.
data:
  train: cancellations.csv
  test: 0.2
  label: status
  positive: cancelled  # precision, recall and the threshold are about this class
  folds: 3             # so that every cancelled flight helps to rank the trials and to place the threshold

objective: average_precision  # accuracy would be 97% for never warning

space:
  hidden_units:
    layers: {min: 1, max: 2}
    units: {min: 16, max: 128, log: true}
  learning_rate: {min: 2e-3, max: 2e-2, log: true}
  dropout: {min: 0.0, max: 0.3}
  batch_size: 128

training:
  epochs: 20
  metrics: [brier]

study:
  trials: 20

export:
  threshold: {recall: 0.7}  # warn of seven cancellations in ten, with as few false alarms as that allows
