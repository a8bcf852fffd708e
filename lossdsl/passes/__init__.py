"""From a formula as written to a graph that a back end can run. `pipeline` knows the order."""
