"""The parts that `estimation` and `search` learn with: Dirichlet counts, structure scores and hill climbing."""
