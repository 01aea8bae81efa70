"""TOSA's control flow: each callee is scheduled alone, and all are then spliced into one stream with branches."""
