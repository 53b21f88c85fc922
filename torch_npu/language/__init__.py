"""Language models from GGUF files and transformers folders.

``sources`` reads one into an ``Architecture`` and named ``Weight``s. ``network`` records those in a Module, which
``compilation`` bakes and ``costs`` prices. ``conversation`` runs the result. Only the last two stand on ``deploy``.
"""
