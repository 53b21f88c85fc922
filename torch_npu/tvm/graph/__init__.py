"""From a Relax module to one that calls the NPU: normalise, survey, match, merge, bake and link."""
