"""Data and agents in and out: packs, other libraries' agents and loops, ONNX and Minari."""
