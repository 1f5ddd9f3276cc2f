"""HTTP in general: messages, routing, faults, and the two ways in."""
