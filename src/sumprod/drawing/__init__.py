"""A drawing kit that knows nothing of models: graphs in layers, small charts, and Graphviz's language."""
