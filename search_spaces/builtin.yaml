# No space: hpsearch searches its own for as long as you allow, and exports an ensemble.
data:
  train: flights.csv
  test: 0.15
  label: arr_delay
objective: mae
study:
  timeout: 3m
