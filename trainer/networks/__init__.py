"""The predictor's networks: their fitting and their export to ONNX."""
