"""Runs in tosa-tools' own environment: answers each pickled (graph, inputs) with the reference model's verdict."""

import os
import pickle
import sys

from tosa_tools import tosa_reference_model as reference

answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)  # The model prints its warnings.
while sys.stdin.buffer.peek(1):
    outputs, status = reference.run(*pickle.load(sys.stdin.buffer))
    pickle.dump((status.name, outputs), answers)
    answers.flush()
