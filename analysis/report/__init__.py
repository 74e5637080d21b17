"""`reflexarc report`: a recording or a gate's result as one page."""
