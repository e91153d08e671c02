# A KerasTuner model on a table. It gets the encoded columns as one matrix.
data:
  train: flights.csv
  test: 0.15
  label: arr_delay

model: hypermodel.py:Delays
objective: mae

space:
  batch_size: 128

training:
  epochs: 15

study:
  trials: 12
