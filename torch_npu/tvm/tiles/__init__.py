"""From a quantised linear layer to TensorIR, and from a schedule of that to a tile program."""
