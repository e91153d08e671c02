# An average of an MLP, trees and a kernel network, with free text and intervals.
data:
  train: reviews.csv
  validation: 0.25
  test: 0.15
  label: price
  features: {numeric: [size, age], one_hot: [colour, shop], text: [review]}
space:
  family: {mlp: {}, kernel: {steps: 5}, trees: {depth: 2, learning_rate: 0.3}}
  hidden_units: [8]
  learning_rate: 0.03
  batch_size: 32
training: {epochs: 8}
study: {trials: 3, workers: 1, seed: 0}
export: {ensemble: 6, formats: keras, intervals: 0.9}
