# No space. The release's built-in one tried an MLP, a kernel network and trees, in that order.
data:
  train: sales.csv
  validation: 0.2
  test: 0.15
  label: price
  drop: [margin, sold, grade]
study: {trials: 3, workers: 1}
export: {formats: keras}
