"""The softmax classifier: its problem, certificate, program, engines and result."""
