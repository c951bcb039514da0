source: ???               # a run in any state
