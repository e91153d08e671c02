# Export for phones, browsers and servers without TensorFlow. It needs: pip install ".[litert,onnx]"
#   hpsearch run search_spaces/flights.yaml search_spaces/edge.yaml
export:
  formats: [keras, saved_model, litert, onnx]
