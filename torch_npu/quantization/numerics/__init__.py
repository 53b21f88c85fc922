"""How weights and activations become codes. Nothing here knows of graphs."""
