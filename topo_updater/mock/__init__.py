"""Pure: which mock resources a node should advertise, at what count, and by which transport."""
