"""The report of what ``tf.function`` traced. ``watcher`` hooks into TensorFlow, and the rest explain what it sees."""
