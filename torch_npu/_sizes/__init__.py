"""The sizes that a model in a file leaves to its inputs. Private. It may import ``_text`` and the extension."""
