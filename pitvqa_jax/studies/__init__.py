"""The paper's three comparisons, each a set of ordinary runs over several seeds."""
