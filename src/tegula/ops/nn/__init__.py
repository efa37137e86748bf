"""The layers of neural networks. Importing a module registers its operators."""
