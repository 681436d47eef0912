"""Networks, their inputs, the model folder and inference."""
