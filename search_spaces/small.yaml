# The trade-off between error and size, under a limit.
#   hpsearch run search_spaces/flights.yaml search_spaces/small.yaml
objective: [mae, parameters]
study:
  name: small
  constraints:
    parameters: {max: 20000}
