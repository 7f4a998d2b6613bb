"""Herzog et al.'s model: a workload's overhead under a mitigation, from four counter rates."""
