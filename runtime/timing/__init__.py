"""When things happen: the rates, the budget, the layout of a tick, and how long each stage took."""
