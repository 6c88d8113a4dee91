"""The ONNX predictor and the published damage index."""
