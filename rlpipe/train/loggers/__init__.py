"""Passes a run's numbers on to TensorBoard, W&B, MLflow or a logger of one's own."""
